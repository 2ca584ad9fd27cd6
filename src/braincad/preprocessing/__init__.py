"""From a scan as it was stored to standard images, in which scans can be compared."""
