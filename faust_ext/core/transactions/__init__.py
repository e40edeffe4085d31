"""Exactly once: what attempts have written, on its way into a Kafka transaction."""
