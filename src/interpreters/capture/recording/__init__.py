"""Noting each ATen operation as graph values, with PyTorch's meaning of views and mutation."""
