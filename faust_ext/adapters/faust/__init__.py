"""Puts our consumer, producer and agents in the place of Faust's, on one app."""
