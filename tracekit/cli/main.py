"""The entry point: it finds the commands, and turns bad input into one message and exit status 2."""

import atexit
import gc
import logging
import os
import sys
import threading
import time
from importlib import import_module
from typing import TYPE_CHECKING

from tracekit.cli import commands
from tracekit.cli.progress import show_stage
from tracekit.cli.terminal import note
from tracekit_replay.progress import listening
from tracekit_schemas.errors import TracekitError

if TYPE_CHECKING:
    import typer

_PIPE_CLOSED = 141  # as a shell reports SIGPIPE
_GRACE_SECONDS = 1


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
    if arguments is not None:
        _run(arguments)
        return
    try:
        try:
            _run(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os._exit(_PIPE_CLOSED)
    except SystemExit as stop:
        # Typer's status for a closed pipe is 1, which here means a race.
        if isinstance(stop.__context__, BrokenPipeError):
            os._exit(_PIPE_CLOSED)
        if stop.code and _threads_linger():
            os._exit(stop.code if isinstance(stop.code, int) else 1)
        raise


def _threads_linger() -> bool:
    """A run stops at its next report of progress, but the compiler makes none, and Python would wait for it."""
    others = [thread for thread in threading.enumerate() if not thread.daemon and thread != threading.current_thread()]
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in others:
        thread.join(max(deadline - time.monotonic(), 0))
    return any(thread.is_alive() for thread in others)


def _run(words: list[str]) -> None:
    # The libraries make half a million lasting objects, and searching them for cycles would take a third of the start.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("tracekit")
    logger.handlers = [_Notes()]
    logger.setLevel(logging.INFO)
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
