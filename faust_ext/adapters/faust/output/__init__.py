"""How a record's output reaches the one writer, and which of it only an owner may write."""
