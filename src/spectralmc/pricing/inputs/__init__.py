"""Users' contracts and markets, read and checked."""
