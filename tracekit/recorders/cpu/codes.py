"""The constants that the C runtime and the converter share. The runtime gets them as a generated header."""

from enum import IntEnum

from tracekit_schemas.limits import MAX_CPU_THREADS
from tracekit_schemas.vocabulary import Form, Op, Order, Rmw, Role

CAPTURE_VARIABLE = "TRACEKIT_CAPTURE"
CHUNK_EVENTS = 1 << 11
MAX_POINTS = 1 << 21
DEFAULT_MAX_EVENTS = 50_000_000


class Mark(IntEnum):
    """What the runtime knows about a point, beyond its op."""

    NONE = 0
    STREAMING = 1
    LIBRARY = 2  # stands for what a library call did
    FAILED = 3  # a compare-and-swap or test-and-set that changed nothing
    TAKE = 4  # turned 0 into something else, as taking a spin lock does
    GIVE = 5  # the same thread put the 0 back; the upper half of the event's value is the point that took it
    CALL = 6
    HEAP = 7  # each of these three begins a block of `value` bytes, and the code after it ends one
    HEAP_END = 8
    STACK = 9
    STACK_END = 10
    FRAME = 11
    FRAME_END = 12
    REPEAT = 13  # a later pass of a loop that may have been a spin; `value` is the point whose load ended it


class Step(IntEnum):
    """Bits that say how a compare-and-swap has changed its value."""

    SEEN = 1
    WHOLE_VARIES = 2
    FLOAT_VARIES = 4
    NOT_FLOAT = 8


class Stop(IntEnum):
    """Why recording ended before the program did."""

    NONE = 0
    CAP = 1
    DISK = 2
    THREADS = 3
    POINTS = 4


def c_header() -> str:
    constants = {
        f"{kind.__name__.upper()}_{member.name}": member.value
        for kind in (Op, Order, Rmw, Role, Form, Mark, Step, Stop)
        for member in kind
    }
    constants |= {"CHUNK_EVENTS": CHUNK_EVENTS, "MAX_POINTS": MAX_POINTS, "MAX_THREADS": MAX_CPU_THREADS}
    members = ", ".join(f"{name} = {value}" for name, value in constants.items())
    return f'enum {{ {members} }};\n#define CAPTURE_VARIABLE "{CAPTURE_VARIABLE}"\n'
