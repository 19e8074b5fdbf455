"""Traces small enough to judge on paper, written a row at a time."""

from tracekit_replay.builder import ProgramBuilder
from tracekit_replay.checker.check import check_program
from tracekit_replay.machine import load_machine
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Hint, Memory, Op, Order, Scope, Space

DATA, FLAG = 0x1000, 0x2000
_CODES = {"order": Order, "scope": Scope, "space": Space}


class Paper(ProgramBuilder):
    def __init__(self, kind="gpu", memory="cached"):
        super().__init__(kind)
        self.data = self.symbol("data", memory=Memory[memory.upper()])

    def grid(self, blocks=2, warps=1, **launch):
        """The streams of a new launch, block by block."""
        number = self.launch("kernel", blocks, 32 * warps, **launch)
        return [int(self.warps(number, block, warp)[0]) for block in range(blocks) for warp in range(warps)]

    def threads(self, count):
        return [self.thread(number) for number in range(count)]

    def row(self, stream, op, addr=0, size=4, *, at=None, mask=1, stride=0, value=0, hint=None, **request):
        request = {name: _CODES[name][code.upper()] if name in _CODES else code for name, code in request.items()}
        number = self.request(
            Op[op.upper()],
            size,
            site=self.site(at or op),
            symbol=self.data * (DATA <= addr < FLAG),
            hints=Hint[hint.upper()] if hint else 0,
            **request,
        )
        self.write(make_events(stream, number, addr, stride, mask, value))

    def check(self, machine=None, **options):
        machine = load_machine(machine or ("h100" if self.kind == "gpu" else "zen3"))
        return check_program(self.program(), machine, **options)


def rows(safety, table="races"):
    return safety.tables[table].to_dicts() if table in safety.tables else []


def missing(safety, table="races"):
    return {row["missing"] for row in rows(safety, table)}
