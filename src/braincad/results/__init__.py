"""What the commands return: plain tables, figures and pictures, with no model and no scan in them.

Results can be pickled, and saved long after the scans have moved.
"""
