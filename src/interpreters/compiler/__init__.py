"""From a graph to kernels, the same way for every target: legalise, fuse, lower, place buffers.

No stage may change a bit of the result.
"""
