"""Solvers on plain arrays. They do not import scikit-learn, which takes a worker a second."""
