"""Scans and masks: their types, and a reader and writer for each format."""
