"""Teaching the network from simulated paths."""
