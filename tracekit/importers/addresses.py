"""What the CPU formats that hold bare addresses have in common."""

from tracekit.store.writer import TraceWriter
from tracekit_schemas.vocabulary import Blind

NO_THREADS = "Threads are not told apart, so no sharing can be found."
NO_SYMBOLS = "Data is known by its address alone."


def pc_site(writer: TraceWriter, pc: int) -> int:
    return writer.site(pc=pc) if pc else 0


def declare_unmarked(writer: TraceWriter, source: str) -> None:
    """For a source in which every access looks plain."""
    writer.cannot_see(Blind.SYNCHRONISATION, f"{source} does not show atomics, fences, locks or joins.")
    writer.cannot_see(Blind.DEPENDENCIES, f"{source} does not show which instructions wait for a load.")
