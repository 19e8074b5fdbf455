from dataclasses import dataclass

from tracekit.sass.opcodes import Opcode


@dataclass(frozen=True)
class Instruction:
    """One instruction of the program's code."""

    function: str  # as the source names it, so that overloads stay apart
    pc: int | None
    opcode: Opcode
    site: int
    line: int | None = None
