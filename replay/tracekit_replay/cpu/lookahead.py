"""The model's large tables do not fit in the host's own caches, so what a later row will need is fetched early."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tracekit_replay.cpu.cache import set_of
from tracekit_replay.cpu.directory import first_slot
from tracekit_replay.cpu.state import Cpu, Directory
from tracekit_replay.jit import inlined


@inlined
def look_ahead(cpu: Cpu, directory: Directory, core: Any, addr: Any) -> None:
    control, l3 = cpu.control[0], cpu.caches[3 * core.number + 2]
    line = np.int64(addr >> np.uint64(control.line_shift))
    first = set_of(l3, line)
    _prefetch(cpu.tags, first)
    _prefetch(cpu.tags, first + l3.ways - 1)
    if control.tracked:
        _prefetch(directory.lines, first_slot(directory.lines, line))


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_typing: Any, table: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        item = builder.gep(context.make_array(table)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_writing, keep_near, is_data = map(cgutils.int32_t, (1, 3, 1))
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.bitcast(item, cgutils.voidptr_t), for_writing, keep_near, is_data])

    return types.void(table, types.int64), generate
