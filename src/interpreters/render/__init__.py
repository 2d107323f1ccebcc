"""From kernels to C++ source. One writer serves every target; a dialect is a header."""
