"""Files of requests, and batches that go on after a stop."""
