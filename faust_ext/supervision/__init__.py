"""Decides whether the worker is well, and ends one that cannot work."""
