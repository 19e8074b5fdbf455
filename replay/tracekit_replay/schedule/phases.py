"""The phases of mbarriers and of clusters' barriers. Each ends with the last of the arrivals that name it.

Rows name their phase, so the scheduler needs no counts from the program: it counts the arrivals in the trace. A row
whose lanes all name one barrier arrives, or waits, once.
"""

import numpy as np
import polars as pl

from tracekit_replay.compiled.bits import lowest_bit
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import unsigned
from tracekit_replay.compiled.records import Records
from tracekit_replay.compiled.searching import first_at_least
from tracekit_replay.passes.lanes import lane_address, spell_lanes
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.ready import wake
from tracekit_replay.schedule.state import Action, Cursor, Phase, RequestAction, Schedule
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events
from tracekit_schemas.limits import MAX_CLUSTER_BLOCKS, MAX_PHASE
from tracekit_schemas.vocabulary import PHASE_SHIFT, RANK_SHIFT, Space

# A cluster's own barrier has an address that no block has.
OF_THE_CLUSTER = MAX_CLUSTER_BLOCKS << RANK_SHIFT
ADDRESS_BITS = (1 << PHASE_SHIFT) - 1


@inlined
def naming_lanes(schedule: Schedule, row: Row) -> int:
    """The lanes of a row that each stand for one arrival or wait."""
    action = schedule.actions[row.request]
    if action.action == Action.COPY and row.value == 0:
        return unsigned(0)
    if row.stride == 0 or action.action == Action.COPY or action.space == Space.GLOBAL:
        return row.mask & ~(row.mask - unsigned(1))
    return row.mask


@internal
def phase_of(schedule: Schedule, cursor: Cursor, row: Row, lanes: int) -> int:
    """The index in `phases` of the one that the lowest of `lanes` names."""
    action, salts = schedule.actions[row.request], schedule.blocks[cursor.block].salts
    if action.action == Action.COPY:
        key = salts[Space.CLUSTER.value] + row.value
    elif action.space == Space.GLOBAL:
        key = salts[Space.CLUSTER.value] + unsigned(OF_THE_CLUSTER) + (row.value << unsigned(PHASE_SHIFT))
    else:
        addr = lane_address(row.addr, row.stride, row.mask, lowest_bit(lanes))
        key = salts[action.space] + addr + (row.value << unsigned(PHASE_SHIFT))
    return first_at_least(schedule.phases["key"], key, 0, len(schedule.phases))


@internal
def count_arrivals(schedule: Schedule, cursor: Cursor, row: Row, time: float) -> None:
    lanes = naming_lanes(schedule, row)
    while lanes:
        index, ended = phase_of(schedule, cursor, row, lanes), time
        lanes &= lanes - unsigned(1)
        while index >= 0:
            phase = schedule.phases[index]
            phase.missing, phase.latest, index = phase.missing - 1, max(phase.latest, ended), -1
            if phase.missing == 0:
                wake(schedule, phase.parked, phase.latest)
                phase.parked, ended, index = -1, phase.latest, phase.following


def tally_phases(rows: Events, actions: Records[RequestAction], salts: Array) -> pl.DataFrame:
    """The arrivals and waits of these rows, by barrier and phase. `salts` is by row and space."""
    action, space = actions["action"][rows.request], actions["space"][rows.request]
    copies, of_cluster = action == Action.COPY, (action != Action.COPY) & (space == Space.GLOBAL)
    once = (rows.stride == 0) | copies | of_cluster
    row, _, addr = spell_lanes(rows.having(mask=np.where(once, 1, rows.mask)))
    number = np.where(copies, rows.value >> PHASE_SHIFT, rows.value)[row]
    addr = np.where(copies[row], rows.value[row] & ADDRESS_BITS, addr)
    if (number > MAX_PHASE).any() or ((addr >= OF_THE_CLUSTER) & ~of_cluster[row]).any():
        raise TracekitError(f"an mbarrier is not in shared memory, or has a phase past {MAX_PHASE:,}")
    addr[of_cluster[row]] = OF_THE_CLUSTER
    salt = salts[np.arange(rows.rows), np.where(copies | of_cluster, Space.CLUSTER, space)][row]
    waits = action[row] == Action.PHASE_WAIT
    if ((number == 0) & ~waits).any():
        raise TracekitError("an arrival or a copy names phase 0 of its barrier: phases are numbered from 1")
    columns = {"barrier": salt + addr, "number": number, "arrivals": ~waits, "waits": waits}
    return summed(pl.DataFrame(columns))


def summed(tallies: pl.DataFrame) -> pl.DataFrame:
    return tallies.group_by("barrier", "number").agg(pl.col("arrivals", "waits").sum().cast(pl.Int64))


def new_phases(tallies: list[pl.DataFrame]) -> Records[Phase]:
    if not tallies:
        return Phase.array(0)
    table = summed(pl.concat(tallies)).sort("barrier", "number")
    # The end of the phase before counts as one more arrival, unless that phase is over from the start.
    follows = table.select((pl.col("arrivals").cum_sum() > pl.col("arrivals")).over("barrier")).to_series().to_numpy()
    keys = table["barrier"].to_numpy() + (table["number"].to_numpy() << PHASE_SHIFT)
    order = np.argsort(keys)
    following = np.where(np.roll(follows, -1), np.roll(np.argsort(order), -1), -1)
    missing, waits = table["arrivals"].to_numpy() + follows, table["waits"].to_numpy()
    return Phase.array(len(keys), key=keys, missing=missing, waits=waits, following=following, parked=-1)[order]
