"""Phases: the groups of launches that run beside each other, and beside no other launch."""

import numpy as np
import polars as pl

from tracekit_schemas.events import Array
from tracekit_schemas.program import Program


def phases_of(program: Program) -> Array:
    """By launch. A phase begins where every first launch of the rest waits for every last launch so far."""
    after, overlaps = (program.launches[column].to_list() for column in ("after", "overlaps"))
    unblocked_by: dict[int, list[int]] = {}
    for launch, earlier in enumerate(after):
        unblocked_by.setdefault(max(earlier, default=-1), []).append(launch)
    firsts, lasts = set(unblocked_by.get(-1, ())), set[int]()
    begins = np.zeros(len(after), np.int32)
    for launch, earlier in enumerate(after):
        begins[launch] = all(len(lasts) <= len(after[first]) and lasts.issubset(after[first]) for first in firsts)
        firsts.discard(launch)
        firsts.update(unblocked_by.get(launch, ()))
        lasts.difference_update(earlier, [overlaps[launch]])
        lasts.add(launch)
    return np.cumsum(begins) - 1


def places_in_phase(program: Program) -> Array:
    """For each stream, its number among those of its phase."""
    phases = pl.DataFrame({"phase": phases_of(program)[program.streams["launch"].to_numpy()]})
    return phases.select(pl.int_range(pl.len(), dtype=pl.UInt32).over("phase")).to_series().to_numpy(writable=True)
