"""The generic table: one row per lane, from any tool."""
