"""Valgrind Lackey logs."""
