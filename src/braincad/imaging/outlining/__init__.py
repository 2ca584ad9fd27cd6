"""From a box, a point or nothing at all to the outline of a lesion."""
