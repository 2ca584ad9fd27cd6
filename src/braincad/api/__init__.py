"""The commands as Python functions. Each lists its steps in order; the packages do the work."""
