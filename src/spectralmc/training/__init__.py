"""Running and training ordinary torch models, as programs over the public effects."""
