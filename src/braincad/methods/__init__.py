"""The catalogue of stages, how a method is fitted, and the model file."""
