"""Reads records from a file and produces them to a topic, for the commands and ``run_app``."""
