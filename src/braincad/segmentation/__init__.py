"""Lesion masks: from prompts, from a trained network, and how well they match a reference."""
