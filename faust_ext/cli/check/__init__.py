"""``ext check``: whether the app would work against its cluster."""
