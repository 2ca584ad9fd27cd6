"""What fitted stages become. They need NumPy alone, and are what a model file holds."""
