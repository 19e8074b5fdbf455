"""The application that commands add themselves to."""

from typing import Annotated

import typer

from tracekit.cli.plain_values import PlainValuesGroup

app = typer.Typer(
    cls=PlainValuesGroup,
    help="What would this cache, fence, atomic or layout change gain, and is it still correct?\n\n"
    "\b\n  tracekit ingest PROFILER_OUTPUT\n  tracekit replay --policy nt-stores",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help starts in half the time, and leaves brackets as typed.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tracekit {version('tracekit')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
