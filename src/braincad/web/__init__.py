"""The local viewer: a thin layer on the Python functions, and the page that calls it."""
