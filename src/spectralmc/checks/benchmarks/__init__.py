"""Benchmarks: each workload timed beside its peer, stock PyTorch, in one run."""
