"""Bookkeeping with no I/O, no event loop, no clock and no Faust."""
