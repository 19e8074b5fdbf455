"""Answers about a stored trace: what is in it, what costs most, and what changed."""
