"""The ways by which a record's output reaches the one writer."""
