"""Keeps Faust's tables right when records run in parallel and workers fail."""
