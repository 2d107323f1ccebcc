"""The network that gives the law of a return, and the trained pricer that holds it."""
