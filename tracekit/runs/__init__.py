"""Replays: running them here or on a cluster, and keeping them beside the trace."""
