"""Drawing paths of the models: the random keys, and plain pseudo-random paths."""
