"""Users' contracts and markets: read, checked, and given to graphs in batches."""
