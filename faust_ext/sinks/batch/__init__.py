"""``BatchSink``: any destination, through one function of the user's."""
