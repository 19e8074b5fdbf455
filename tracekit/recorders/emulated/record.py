"""Running a program built with `tracekit nvcc` or `tracekit hipcc`, and storing the trace of its kernels."""

import os
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path

from tracekit.interpreter.tracing import Selection, Tracing
from tracekit.recorders.cuda.capture import MAX_EVENTS, launch_range
from tracekit.recorders.emulated.protocol import RECORDER_VARIABLE, Reply, Status
from tracekit.recorders.emulated.server import send, serve, stop
from tracekit.recorders.emulated.session import Session
from tracekit.recorders.process import describe_signal, find_program, run_program, shell_status
from tracekit.store import AnyPath
from tracekit.store.atomic import temporary_folder
from tracekit.store.trace import Trace
from tracekit.store.writer import new_trace
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.vocabulary import Blind, Severity
from tracekit_schemas.words import counted

SOURCE = "interpreter"


def select(max_events: int | None, kernels: Sequence[str], launches: str | None) -> Selection:
    return Selection(kernels=list(kernels), launches=launch_range(launches), max_events=max_events or MAX_EVENTS)


def record_emulated(
    command: Sequence[str], output: AnyPath, selection: Selection, *, seed: int = 0, force: bool = False
) -> tuple[Trace, int]:
    """The trace, and the program's exit status as a shell gives it."""
    linked = find_program(command).stat().st_mtime
    with new_trace(output, SOURCE, force=force) as writer:
        tracing = Tracing(writer, selection)
        session = Session(tracing, seed)
        try:
            status, others = _run(command, session)
            if not session.has_started:
                raise TracekitError(f"`{command[0]}` ended with status {shell_status(status)}, and never used a GPU")
            writer.machine, writer.built = session.devices.machine.name, lambda _: linked
            writer.details |= {"input": Path(command[0]).name, "target": session.devices.target}
            writer.details["exit status"] = str(shell_status(status))
            writer.skip("other processes that used a GPU", others, Severity.DATA_LOSS)
            if others:
                sentence = f"Only the first process to use a GPU is recorded, and {counted(others, 'other')} did too."
                writer.cannot_see(Blind.DROPPED, sentence)
            if status < 0:
                writer.cannot_see(Blind.DROPPED, f"The program was ended by {describe_signal(status)}.")
            tracing.unfinished |= session.gpu.busy
            tracing.finish()
        finally:
            if session.has_started:
                session.gpu.close()
    return Trace(output), shell_status(status)


def _run(command: Sequence[str], session: Session) -> tuple[int, int]:
    """Its status, and how many of its processes were left to serve themselves."""
    context = copy_context()  # which has the listener to progress
    with _listening() as (listener, path), ThreadPoolExecutor(2) as pool:

        def receive() -> int:
            served, others = None, 0
            for link in _connections(listener):
                if served is None:
                    served = pool.submit(context.run, _serve_and_close, link, session)
                    continue
                others += 1
                with closing(link), suppress(ConnectionError), link.makefile("rb") as requests:
                    requests.readline()
                    send(link, Reply(status=Status.ELSEWHERE))
            if served:
                served.result()
            return others

        receiving = pool.submit(receive)
        try:
            status = run_program(command, {RECORDER_VARIABLE: path})
        finally:
            listener.shutdown(socket.SHUT_RDWR)
        return status, receiving.result()


def _serve_and_close(link: socket.socket, session: Session) -> None:
    with closing(link):
        try:
            serve(link, session)
        except BaseException:
            stop(link, session)
            raise


def _connections(listener: socket.socket) -> Iterator[socket.socket]:
    """Until it is shut down."""
    with suppress(OSError):
        while True:
            yield listener.accept()[0]


@contextmanager
def _listening() -> Iterator[tuple[socket.socket, str]]:
    with temporary_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        descriptor = os.open(folder, os.O_DIRECTORY)
        try:
            # The folder's own path may be too long for a socket's.
            path = f"/proc/{os.getpid()}/fd/{descriptor}/socket"
            listener.bind(path)
            listener.listen()
            yield listener, path
        finally:
            os.close(descriptor)
