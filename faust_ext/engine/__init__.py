"""Runs an agent's body on many keys at once: stages, actors and failure policy."""
