"""The numerics contracts, each of which expands the named operations into primitives."""
