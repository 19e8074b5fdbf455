"""The report: plain data first, then one HTML file or a Markdown summary."""

from pathlib import Path

DEFAULT_PAGE = Path("report.html")
