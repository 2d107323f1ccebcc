"""What decides a training run, and the files that state it."""
