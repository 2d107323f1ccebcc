"""The GPU interpreter, for CUDA and ROCm."""
