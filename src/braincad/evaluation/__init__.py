"""Cross-validation, from the choice of folds to the comparison of methods."""
