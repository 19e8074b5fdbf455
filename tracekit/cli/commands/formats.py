from tracekit.cli.app import app
from tracekit.cli.options import AsJson
from tracekit.cli.terminal import print_json, print_table
from tracekit.importers.registry import COUNTER_FORMATS, FORMATS


@app.command()
def formats(as_json: AsJson = False) -> None:
    """List the formats that `ingest` reads."""
    rows = sorted([*((entry.name, entry.description) for entry in FORMATS), *COUNTER_FORMATS.items()])
    if as_json:
        print_json([{"name": name, "description": description} for name, description in rows])
    else:
        print_table(("format", "description"), rows)
