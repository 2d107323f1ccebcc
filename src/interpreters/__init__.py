"""Interpreters: everything that touches a device, a compiler, a file or torch."""
