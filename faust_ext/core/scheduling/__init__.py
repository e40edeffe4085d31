"""Which record may run next. The time is passed in."""
