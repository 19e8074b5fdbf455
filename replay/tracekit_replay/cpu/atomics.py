"""The end of a locked operation, once its line is here. A CAS loop retries if another core got to its word first."""

from typing import Any

import numpy as np

from tracekit_replay.cpu.pipeline import charge, spend
from tracekit_replay.cpu.state import FAILED_CAS, WORD_SLOTS, Directory, signed
from tracekit_replay.cpu.tally import CAS_SUCCESSES, add_one
from tracekit_replay.jit import inlined
from tracekit_schemas.vocabulary import Cause, Counter

_MAX_OBSERVED = (1 << 32) - 1


@inlined
def commit(control: Any, directory: Directory, thread: Any, core: Any, plan: Any, addr: Any, value: Any) -> bool:
    """Whether the operation is over. `value` is the attempts that the recording saw, or 0."""
    word = directory.words[(signed(addr) * 0x2545F4914F6CDD1D) >> 40 & (WORD_SLOTS - 1)]
    overtaken = word.addr == addr and word.stamp > thread.seen and word.core != core.number
    fails = plan.kind == FAILED_CAS or (plan.loops and control.by_clock and overtaken)
    splits = (signed(addr) & (control.line - 1)) + plan.size > control.line
    charge(control, plan, Cause.CAS_RETRY.value if fails and plan.loops else thread.cause, thread.waited)
    cost = control.split_lock_ns if splits else control.locked_ns
    core.locked_at, core.shadow = core.clock, thread.waited + cost
    spend(control, core, plan, Cause.CAS_RETRY.value if fails else Cause.ATOMIC.value, cost)
    thread.waited, thread.seen = 0.0, control.stamp
    if not fails:
        control.stamp += 1
        word.addr, word.stamp, word.core = addr, control.stamp, core.number
    if not (plan.loops or plan.is_cas):
        return True
    retries, attempts = int(fails), 1
    if plan.loops and not fails:
        observed = signed(min(value, np.uint64(_MAX_OBSERVED)))
        plan.observed += observed
        if observed > 1 and not control.by_clock:
            retries, attempts = observed - 1, observed
            plan.counts[Counter.CAS_LOADS.value] += retries * plan.reloads
            spend(control, core, plan, Cause.CAS_RETRY.value, retries * cost)
    thread.attempts += attempts
    plan.counts[Counter.CAS_INSTRUCTIONS.value] += attempts
    plan.counts[Counter.CAS_ATTEMPTS.value] += attempts
    plan.counts[Counter.CAS_RETRIES.value] += retries
    if not fails:
        add_one(control, directory.tallies, CAS_SUCCESSES, plan.request, thread.attempts)
    return not (fails and plan.loops)
