"""What the CPU and GPU back ends share: loading plans, the kernel cache and the self-test."""
