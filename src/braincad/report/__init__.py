"""Plain records become sentences, plots and pages. Nothing here reads a scan or runs a model."""
