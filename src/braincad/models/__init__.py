"""Methods, what they become when fitted, and the model file."""
