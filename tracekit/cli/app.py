"""The application that commands add themselves to."""

import typer

app = typer.Typer(
    help="What would this cache, fence, atomic or layout change gain, and is it still correct?\n\n"
    "\b\n  tracekit ingest PROFILER_OUTPUT\n  tracekit replay --policy nt-stores",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help starts in half the time, and leaves brackets as typed.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
