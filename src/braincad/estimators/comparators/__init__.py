"""Estimators that are here to fill the comparison tables of the papers, grouped by family."""
