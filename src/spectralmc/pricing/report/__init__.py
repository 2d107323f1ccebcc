"""One HTML page on how well a pricer has learnt its model."""
