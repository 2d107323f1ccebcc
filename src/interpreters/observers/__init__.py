"""Wrappers that watch an interpreter, and change none of its replies."""
