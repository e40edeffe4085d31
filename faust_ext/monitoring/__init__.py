"""Shows the worker to people and probes: snapshot, page, metrics."""
