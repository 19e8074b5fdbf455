"""One file for each part of the report. A part that does not apply gives no section."""
