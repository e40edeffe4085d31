"""Which records are done, and how that is stored with a commit."""
