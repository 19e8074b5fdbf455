"""From a kernel and its settings to a stored trace."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from tracekit.emulator.definition import Kernel, find_kernel
from tracekit.emulator.grid import Grid
from tracekit.emulator.host import Emulator
from tracekit.emulator.mistakes import blaming
from tracekit.emulator.parameters import bind, show
from tracekit.emulator.recording import Recording
from tracekit.emulator.sequencer import Edge
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.trace import Trace
from tracekit.store.writer import new_trace
from tracekit_replay.machines.machine import load_machine
from tracekit_replay.progress import stage
from tracekit_schemas.builder import ProgramBuilder
from tracekit_schemas.errors import TracekitError


def emulate(
    kernel: Kernel | AnyPath,
    output: AnyPath = DEFAULT_TRACE,
    *,
    settings: Mapping[str, object] | None = None,
    force: bool = False,
) -> Trace:
    """Traces a built-in kernel, the one in a `.py` file, or a function marked with `@kernel`."""
    found = find_kernel(kernel)
    values = bind(found, settings or {})
    with new_trace(output, "emulator", force=force) as writer:
        writer.machine, writer.built = found.machine, lambda _file: found.defined
        writer.details["input"] = found.name if isinstance(kernel, Kernel) else str(kernel)
        if shown := [f"{name}={show(value)}" for name, value in values.items() if value is not None]:
            writer.details["parameters"] = " ".join(shown)
        run_kernel(found, values, writer)
    return Trace(output)


def check_settings(kernel: Kernel | AnyPath, settings: Mapping[str, object]) -> dict[str, Any]:
    """Every parameter's value, or the error that `emulate` would give. The kernel runs up to its first launch."""
    found = find_kernel(kernel)
    values = bind(found, settings)
    with suppress(_Launched):
        run_kernel(found, values, ProgramBuilder(), _Rehearsal)
    return values


def run_kernel(
    kernel: Kernel, values: Mapping[str, Any], builder: ProgramBuilder, host: type[Emulator] = Emulator
) -> None:
    code = inspect.unwrap(kernel.function).__code__
    with stage(f"emulating {kernel.name}"), blaming(code.co_filename):
        if inspect.isgeneratorfunction(kernel.function) or inspect.iscoroutinefunction(kernel.function):
            raise TracekitError("a kernel is a plain function, with no yield or async")
        recording = Recording(builder, code)
        machine = load_machine(kernel.machine) if kernel.machine else None
        kernel.function(host(kernel.name, machine, recording), **values)
        recording.finish()


class _Launched(BaseException):
    """Not an Exception, so that it passes through the kernel and is no mistake of its."""


class _Rehearsal(Emulator):
    def _threads(self, grid: Grid, edges: list[Edge]) -> NoReturn:
        raise _Launched
