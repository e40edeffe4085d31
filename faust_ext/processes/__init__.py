"""``ProcessPool``: calls that run in child processes."""
