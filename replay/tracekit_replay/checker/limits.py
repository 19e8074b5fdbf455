"""What a trace's blind spots leave of a verdict."""

import polars as pl

from tracekit_replay.program import Program
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Blind, Op, Order

# Each hides a conflict or an edge, so neither `safe` nor `race` would be sound.
_FATAL = {
    Blind.SAMPLED: "the trace holds only samples",
    Blind.THREADS: "the trace does not say which thread made each access",
    Blind.SYNCHRONISATION: "the trace does not show all synchronisation",
    Blind.DROPPED: "events are missing from the trace",
    Blind.SIZES: "the trace does not say which bytes each access covers",
}

UNRECORDED_HANDOVER = (
    "Safety is unknown where warps hand over through memory, as the order in which they did so was not recorded."
)
HIDDEN_ATOMICS = (
    "Safety is unknown: threads share data with nothing to order it, but in this trace an atomic load or store looks "
    "like a plain one."
)


def why_unknown(program: Program) -> str | None:
    """The reason, if no pass over the rows could give a verdict."""
    return next((f"Safety is unknown: {reason}." for blind, reason in _FATAL.items() if blind in program.blind), None)


def shows_handovers(program: Program) -> bool:
    unknown_outcomes = Blind.CAS_OUTCOMES in program.blind and (program.requests["op"] == Op.CAS).any()
    return Blind.INTERLEAVING not in program.blind and not unknown_outcomes


def hides_atomics(program: Program) -> bool:
    """On a CPU an acquire or a release is an ordinary move."""
    return program.kind == "cpu" and Blind.ORDERS in program.blind


def perhaps_plain(program: Program) -> Array:
    """By request. In SASS a plain access with a cache hint looks just like a relaxed one."""
    unsure = pl.col("op").is_in([Op.LOAD, Op.STORE]) & (pl.col("order") == Order.RELAXED)
    return (
        program.requests.select(unsure & (program.kind == "gpu" and Blind.ORDERS in program.blind))
        .to_series()
        .to_numpy()
    )
