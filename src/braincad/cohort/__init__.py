"""The cohort, and how tables, folders and images in memory are loaded into one.

Each input becomes a manifest (`inputs`), series are selected among its rows (`series`), and those
that remain become the cohort's entries (`loading`, which is also the way in).
"""
