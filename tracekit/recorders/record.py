"""Recording, on either kind of processor."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.trace import Trace
from tracekit_schemas.errors import TracekitError


@dataclass(frozen=True)
class Recording:
    """It is a path wherever the API takes a trace."""

    trace: Trace
    exit_status: int  # the program's; 128 plus the number of a signal that ended it

    def __fspath__(self) -> str:
        return os.fspath(self.trace)


def record(
    command: AnyPath | Sequence[AnyPath],
    output: AnyPath = DEFAULT_TRACE,
    *,
    max_events: int | None = None,
    functions: Sequence[str] = (),
    marked: bool = False,
    cuda: bool = False,
    kernels: Sequence[str] = (),
    launches: str | None = None,
    force: bool = False,
) -> Recording:
    """Run a program built with `tracekit cc`, given as a path or as a list with its arguments, and store its trace.

    `functions` keeps only the accesses within those functions and what they call. `marked` keeps only those between
    the program's calls to `tracekit_start()` and `tracekit_stop()`.

    With `cuda` it is an unmodified CUDA, Triton or PyTorch program, and its kernels are traced. `kernels` are globs of
    their names, and `launches`, such as `"10:20"`, selects among the launches that match, counted from 0.
    """
    words = [os.fspath(word) for word in ([command] if isinstance(command, str | os.PathLike) else command)]
    if max_events is not None and not 0 < max_events < 1 << 63:
        raise TracekitError(f"a cap of {max_events} events: it must be at least 1, and fit in 63 bits")
    if cuda:
        from tracekit.recorders.cuda.record import record_cuda

        if functions or marked:
            raise TracekitError("--function and --marked are for CPU programs: with --cuda, use --kernel or --launches")
        kernels = [kernels] if isinstance(kernels, str) else kernels
        return Recording(
            *record_cuda(words, output, max_events=max_events, kernels=kernels, launches=launches, force=force)
        )
    from tracekit.recorders.cpu.record import record_cpu

    if kernels or launches:
        raise TracekitError("--kernel and --launches choose among GPU kernels: add --cuda")
    functions = [functions] if isinstance(functions, str) else functions
    return Recording(*record_cpu(words, output, max_events=max_events, functions=functions, marked=marked, force=force))
