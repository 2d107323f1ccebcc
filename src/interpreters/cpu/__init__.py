"""The CPU interpreter: generated C++, the host's compiler, and a pool of threads."""
