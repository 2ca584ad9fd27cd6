"""Records become figures, tables and HTML."""
