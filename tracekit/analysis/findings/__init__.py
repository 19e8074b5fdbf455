"""Findings read like a colleague's note: where, which data, why, how much and what to try. One file per kind."""
