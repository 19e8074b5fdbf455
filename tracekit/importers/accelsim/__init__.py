"""Accel-Sim's SASS traces: tracer versions 1.2 to 5, raw or grouped by block."""
