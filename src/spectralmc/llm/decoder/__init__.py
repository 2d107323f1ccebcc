"""The model's mathematics, as graphs."""
