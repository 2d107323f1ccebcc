"""The state that the user's Python can reach, and keeping it apart from other threads."""
