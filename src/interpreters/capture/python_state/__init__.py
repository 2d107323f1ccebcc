"""Refusing the Python state that a graph which runs again would freeze."""
