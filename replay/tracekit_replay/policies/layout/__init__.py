"""Policies that move data, and the ways of moving it."""
