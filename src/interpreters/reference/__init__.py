"""The reference interpreter: NumPy, slow and plain. It defines what a graph means."""
