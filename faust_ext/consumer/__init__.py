"""Owns partitions: assignment, fetch loop, committer and drain."""
