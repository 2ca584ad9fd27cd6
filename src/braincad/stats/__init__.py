"""Splits, metrics and their confidence intervals."""
