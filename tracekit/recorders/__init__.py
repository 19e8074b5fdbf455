"""Tracing the user's own program."""
