"""Adapters for the ways in which scans are laid out in folders. `catalogue` lists them.

This is the only package that knows published data sets by name.
"""
