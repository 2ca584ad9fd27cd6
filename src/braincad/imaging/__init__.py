"""Array to array: find the head, normalise, diffuse, contour, threshold."""
