"""Functions and random numbers, written once over the graph's primitives."""
