"""The entry point: it finds the commands, and turns bad input into one message and exit status 2."""

import atexit
import gc
import logging
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from tracekit.cli import commands
from tracekit.cli.progress import show_stage
from tracekit.cli.terminal import note
from tracekit_replay.progress import listening
from tracekit_schemas.errors import TracekitError

if TYPE_CHECKING:
    import typer


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def load_app() -> "typer.Typer":
    import pkgutil

    from tracekit.cli.app import app

    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    return app


def main(arguments: list[str] | None = None) -> None:
    # The libraries make half a million lasting objects, and searching them for cycles would take a third of the start.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("tracekit")
    logger.handlers = [_Notes()]
    logger.setLevel(logging.INFO)
    words = sys.argv[1:] if arguments is None else arguments
    try:
        if words[:1] in (["cc"], ["c++"]):
            # A build runs these hundreds of times, and loading the other commands would take most of each run.
            from tracekit.recorders.cpu.compiler import run_compiler

            sys.exit(run_compiler(words[0], words[1:]))
        with listening(show_stage):
            load_app()(words, prog_name="tracekit")
    except KeyboardInterrupt:
        sys.exit(130)
    except TracekitError as error:
        note(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        note(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
        sys.exit(2)
