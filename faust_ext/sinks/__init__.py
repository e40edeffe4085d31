"""Destinations that take values at once and deliver them in the background."""
