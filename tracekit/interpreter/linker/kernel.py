"""A linked kernel, as the tables that the compiled interpreter reads."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from tracekit.interpreter.core.collectives import MATRIX_SIDE
from tracekit.interpreter.core.state import GENERIC, Step
from tracekit.interpreter.faults import Fault
from tracekit.interpreter.instructions import Address, Do, Instruction, Layout, Operand, Register, Update
from tracekit.interpreter.linker.backend import SHARED_ALIGNMENT
from tracekit.interpreter.linker.linking import Linked
from tracekit.interpreter.module import Function, Module, Variable
from tracekit.lifting.sass.kernels import kernel_name
from tracekit_replay.compiled.records import Records
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Space, Trait

_SPECIAL_FUNCTIONS = (Do.MATHS, Do.FDIV, Do.FSQRT, Do.FROUND, Do.FLOAT_TO_SIGNED, Do.FLOAT_TO_UNSIGNED, Do.POPCOUNT)


class Kernel:
    def __init__(
        self, function: Function, module: Module, linked: Linked, meaning: Callable[[Function, str], int | Variable]
    ) -> None:
        self.function, self.module, self.linked, self.name = function, module, linked, kernel_name(function.name)
        self.registers = max(linked.places.values()) + 2  # the last takes the result of what has none
        self._constants: dict[int, int] = {}
        self._lists: list[int] = []
        self._layout = cache(self._add_layout)
        self._meanings = {
            (body.function, operand.name): meaning(body.function, operand.name)
            for one, body in zip(linked.instructions, linked.bodies, strict=True)
            for operand in one.operands
            if isinstance(operand, Address)
        }
        self.shared, self.shared_bytes = _placed([one for one in self._meanings.values() if isinstance(one, Variable)])
        fields = [
            self._fields(one, body.function) for one, body in zip(linked.instructions, linked.bodies, strict=True)
        ]
        self.steps = Step.array(len(fields), **{name: [one[name] for one in fields] for name in fields[0]})
        self.lists = np.array(self._lists, np.int32)
        self.constants = np.array(list(self._constants), np.uint64).view(np.int64)
        self.has_mbarriers = bool((self.steps["do"] == Do.MBARRIER).any())
        # Without such a read, either every schedule makes the same accesses or each has a race.
        observes = self.steps["strong"] & self.steps["fills"]
        self.depends_on_schedule = bool(observes.any())
        repeats = observes & _in_loops(self.steps)
        self.may_wait = bool(repeats.any())
        # If each warp ran as far as it could, the first would empty a work queue, and never find a flag unset.
        self.needs_interleaving = bool((repeats & self.steps["gives_way"]).any())

    def _fields(self, one: Instruction, function: Function) -> dict[str, int]:
        def place(operand: Operand) -> int:
            if isinstance(operand, Register):
                return self.linked.places[operand]
            if isinstance(operand, Address):
                meaning = self._meanings[function, operand.name]
                operand = operand.offset + (self.shared[meaning] if isinstance(meaning, Variable) else meaning)
            return ~self._constants.setdefault(operand % (1 << 64), len(self._constants))

        operands, results = [place(operand) for operand in one.operands], [place(result) for result in one.results]
        listed = {Do.LOAD: results, Do.ATOMIC: results, Do.STORE: operands[1:], Do.MATRIX: operands + results}
        offset = self._layout(one.layout) if one.layout else _maths(one.text) if one.do == Do.MATHS else one.offset
        first, request = len(self._lists), one.request
        self._lists += listed.get(one.do, ())
        a, b, c = (*operands[: 1 if one.do in (Do.STORE, Do.MATRIX) else 3], *[place(0)] * 3)[:3]
        fills = one.do == Do.LOAD or (one.do == Do.ATOMIC and request is not None and request.returns)
        is_strong = request is not None and request.is_strong
        swaps = one.do == Do.ATOMIC and one.mode in (Update.CAS, Update.EXCHANGE)
        space = GENERIC if request is None or request.space is None else request.space
        return {
            **{"do": one.do, "type": one.type, "mode": one.mode, "source": one.source, "cost": one.cost},
            **{"a": a, "b": b, "c": c, "d": results[0] if results else self.registers - 1, "offset": offset},
            **{"first": first, "count": len(self._lists) - first, "overwrites": not {a, b, c}.isdisjoint(results)},
            **{"guard": place(one.guard or 0), "guarded": one.guard is not None, "negated": one.negated},
            **{"space": space, "size": request.size if request else 0, "strong": is_strong, "fills": fills},
            "specials": one.do in _SPECIAL_FUNCTIONS and one.cost > 0,
            "tiles": one.mode if one.do == Do.MATRIX else 0,
            "traced": request is not None and request.op is not None,
            "addressed": request is not None and request.has(Trait.ADDRESSED),
            "reads": request is not None and request.has(Trait.READS),
            "gives_way": is_strong and (fills or one.do == Do.STORE) and not swaps and space in (GENERIC, Space.GLOBAL),
        }

    def _add_layout(self, layout: Layout) -> int:
        start = len(self._lists)
        self._lists += [*map(len, layout), 1 + max(column for lanes in layout.a for _, column in lanes)]
        self._lists += [row * MATRIX_SIDE + column for part in layout for lanes in part for row, column in lanes]
        return start


def _in_loops(steps: Records[Step]) -> Array:
    places = np.arange(len(steps))
    targets = np.where(steps["do"] == Do.JUMP, steps["offset"], len(steps))
    return np.asarray(np.minimum.accumulate(targets[::-1])[::-1] <= places)


def _placed(variables: list[Variable]) -> tuple[dict[Variable, int], int]:
    """Where each begins, in order, and where dynamic shared memory does."""
    places, end = {}, 0
    for variable in sorted(
        dict.fromkeys(variables), key=lambda one: (one.size is None, one.size is None and -one.align)
    ):
        alignment = max(variable.align, SHARED_ALIGNMENT)
        places[variable] = -(-end // alignment) * alignment
        end = places[variable] + (variable.size or 0)
    return places, end


@cache
def _maths(name: str) -> int:
    try:
        return ctypes.cast(ctypes.CDLL("libm.so.6")[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise Fault(f"a kernel needs {name}, which this machine's C library lacks") from None
