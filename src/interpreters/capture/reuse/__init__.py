"""Noticing when a function or its weights have changed since they were captured."""
