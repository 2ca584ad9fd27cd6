"""The cohort, and how tables, folders and images in memory are loaded into one.

`loading` is the way in. Each input becomes a manifest (`inputs`), series are selected among its
rows (`series`), and what remains becomes the cohort's entries (`entries`).
"""
