"""The entry point: it finds the commands, and turns each kind of failure into its message and exit status."""

import atexit
import gc
import logging
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from tracekit.cli import commands
from tracekit.cli.progress import showing_progress
from tracekit.cli.terminal import note
from tracekit.recorders.compilers import COMPILERS, stand_in
from tracekit.store.failures import Advice, causes, full_disk
from tracekit_schemas.errors import TracekitError

if TYPE_CHECKING:
    import typer

_REFUSED = 2
_OUR_FAULT = 70  # EX_SOFTWARE
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_GRACE_SECONDS = 1
_M_ARENA_MAX = -8
_ON_STORED_TRACES = ("replay", "check", "analyze", "advise", "diff", "report", "info", "sql", "explain")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def load_app(wanted: str = "") -> "typer.Typer":
    """With the `wanted` command, or with all if there is none of that name."""
    import pkgutil

    from tracekit.cli.app import app
    from tracekit.cli.plain_values import PlainValuesCommand

    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        import_module(f"{commands.__name__}.{name}")
    for command in app.registered_commands:
        command.cls = PlainValuesCommand
    return app


def main(arguments: list[str] | None = None) -> None:
    try:
        try:
            _run(sys.argv[1:] if arguments is None else arguments)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except BaseException as error:
        status = _explain(error)
    else:
        status = 0
    # Python would flush a broken output again as it ends, and change the status.
    if arguments is None and status and (_is_output_broken() or _threads_linger()):
        os._exit(status)
    sys.exit(status)


def _explain(error: BaseException) -> int:
    """Says what went wrong, and gives the exit status."""
    # Typer turns these two into status 1, which here means a race.
    hidden = (cause for cause in causes(error) if isinstance(cause, BrokenPipeError | EOFError))
    if isinstance(error, SystemExit):
        error = next(hidden, error)
    status, message = _meaning(error)
    notes = [text for cause in causes(error) for text in getattr(cause, "__notes__", ()) if isinstance(text, Advice)]
    with suppress(OSError):
        if status == _OUR_FAULT and message:
            traceback.print_exception(error)
        if lines := [f"error: {message}"] * bool(message) + notes:
            note(". ".join([*(line.removesuffix(".") for line in lines[:-1]), lines[-1]]))
    return status


def _meaning(error: BaseException) -> tuple[int, str]:
    if isinstance(error, SystemExit):
        if isinstance(error.code, int | None):
            return error.code or 0, ""
        return _REFUSED, str(error.code)  # from a user's kernel or policy
    if isinstance(error, KeyboardInterrupt):
        return _INTERRUPTED, ""
    if isinstance(error, BrokenPipeError):
        return _PIPE_CLOSED, ""
    if isinstance(error, MemoryError):
        return _REFUSED, "out of memory: give --jobs 1, or make a smaller trace"
    if isinstance(error, TracekitError) and "\n" not in str(error):
        return _REFUSED, str(error)
    error = full_disk(error) or error
    if isinstance(error, OSError):
        return _REFUSED, f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
    if isinstance(error, TracekitError):
        return _REFUSED, str(error)
    return _OUR_FAULT, "this is a fault of tracekit's: please report it, with the lines above"


def _is_output_broken() -> bool:
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    except OSError:
        return True
    return False


def _threads_linger() -> bool:
    """A run stops at its next report of progress, but the compiler makes none, and Python would wait for it."""
    others = [thread for thread in threading.enumerate() if not thread.daemon and thread != threading.current_thread()]
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in others:
        thread.join(max(deadline - time.monotonic(), 0))
    return any(thread.is_alive() for thread in others)


def _run(words: list[str]) -> None:
    # The libraries make half a million lasting objects, and searching them for cycles would take a third of the start.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("tracekit")
    logger.handlers = [_Notes()]
    logger.setLevel(logging.INFO)
    if words and words[0] in COMPILERS:
        # A build runs these hundreds of times, and loading the other commands would take most of each run.
        sys.exit(stand_in(words[0], words[1:]))
    _limit_malloc_arenas()
    if words and words[0] in _ON_STORED_TRACES and "numpy" not in sys.modules:
        # These multiply no matrices and start no program, and NumPy's idle threads would spin for a tenth of a second.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with showing_progress():
        load_app(*words[:1])(words, prog_name="tracekit")


def _limit_malloc_arenas() -> None:
    """glibc reserves 64 MiB of addresses for each thread, so a large host would soon pass a `ulimit -v`."""
    import ctypes

    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 8)
