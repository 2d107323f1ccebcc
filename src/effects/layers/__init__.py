"""The mathematics of neural-network layers, over graph values. Nothing here knows of torch."""
