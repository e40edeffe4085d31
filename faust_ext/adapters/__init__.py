"""The only code that touches private parts of other packages."""
