"""Folds, searches, calibration, metrics and intervals."""
