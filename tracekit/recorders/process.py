"""Running the program that is being recorded."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from tracekit_schemas.errors import TracekitError

_STOPS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def find_program(command: Sequence[str]) -> Path:
    if not command:
        raise TracekitError("no program to record: give it after `--`, as in `tracekit record -- ./app`")
    if found := shutil.which(command[0]):
        return Path(found)
    if not Path(command[0]).exists():
        raise TracekitError(f"{command[0]}: no such program")
    if "/" not in command[0]:
        raise TracekitError(f"{command[0]} is not on the PATH: write it as ./{command[0]}")
    raise TracekitError(f"{command[0]} is not an executable file")


def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run it with this process's input and output, and with `environment` added to this one.

    Ctrl-C and other requests to stop go to the program alone, so that the caller can keep what was recorded.
    The result is its exit status, or minus the signal that ended it.
    """
    find_program(command)
    with (
        subprocess.Popen(command, env={**os.environ, **environment}, close_fds=False) as program,
        _signals_passed_to(program),
    ):
        return program.wait()


def shell_status(status: int) -> int:
    return 128 - status if status < 0 else status


def describe_signal(status: int) -> str:
    return f"signal {-status} ({signal.strsignal(-status)})"


@contextmanager
def _signals_passed_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _frame: FrameType | None) -> None:
        # A terminal has sent it to the program already.
        if number not in _FROM_KEYBOARD or not _owns_terminal():
            program.send_signal(number)

    handled = _STOPS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, pass_on) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _owns_terminal() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
