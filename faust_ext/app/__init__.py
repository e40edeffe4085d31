"""Wires the layers together for one app, and starts and stops them."""
