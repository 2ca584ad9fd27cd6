"""A file becomes a Scan or a Mask, and a Mask becomes a file."""
