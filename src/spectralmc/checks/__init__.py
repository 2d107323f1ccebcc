"""What checks the promise on a device: the proof suite, the benchmarks and their report."""
