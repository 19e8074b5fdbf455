"""The entry point: it finds the commands, and turns bad input into one message and exit status 2."""

import logging
import pkgutil
import sys
from importlib import import_module

import typer

from tracekit.cli import commands
from tracekit.cli.app import app
from tracekit.cli.progress import show_stage
from tracekit.cli.terminal import note
from tracekit_replay.progress import listening
from tracekit_schemas.errors import TracekitError


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def load_app() -> typer.Typer:
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    return app


def main(arguments: list[str] | None = None) -> None:
    logger = logging.getLogger("tracekit")
    logger.handlers = [_Notes()]
    logger.setLevel(logging.INFO)
    try:
        with listening(show_stage):
            load_app()(arguments, prog_name="tracekit")
    except TracekitError as error:
        note(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        note(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
        sys.exit(2)
