"""The GPU interpreter. CUDA and ROCm share all of it but the tables in `vendors`."""
