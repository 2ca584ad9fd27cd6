"""Segment lesions, from a prompt or with a trained network, and measure the masks."""
