"""Bring a volume into the space of the MNI template, and correct its bias field."""
