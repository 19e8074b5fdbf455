from collections import Counter
from random import Random

import pytest

from tests.checker import rules
from tests.checker.drawn import Batch
from tracekit_replay.checker import sweep
from tracekit_replay.checker.check import check_program
from tracekit_replay.machine import load_machine


def compare(batch, machine):
    """How many executions are safe. An earlier access may be reported through one that stands in for it."""
    found = [rules.races(operations) for operations in batch.executions]
    racing = {(old.request, new.request, new) for pairs in found for old, new in pairs}
    expected = Counter((request, other) for request, other, _ in racing)
    safety = check_program(batch.program(), load_machine(machine))
    rows = safety.tables["races"].to_dicts() if "races" in safety.tables else []

    assert safety.verdict == ("race" if expected else "safe")
    assert {row["other_request"] for row in rows} == {other for _, other in expected}
    instances = {
        (old.request, old.thread.stream, old.thread.lane, new.request, new.thread.stream, new.thread.lane, new.addr)
        for pairs in found
        for old, new in pairs
    }
    for row in rows:
        assert 0 < row["accesses"] <= expected[row["request"], row["other_request"]]
        names = ("request", "stream", "lane", "other_request", "other_stream", "other_lane", "addr")
        assert tuple(row[name] for name in names) in instances
    return sum(not pairs for pairs in found)


@pytest.fixture(autouse=True)
def _few_explanations(monkeypatch):
    monkeypatch.setattr("tracekit_replay.checker.explain.MOST_TRACED", 40)


@pytest.mark.parametrize(("kind", "machine"), [("gpu", "h100"), ("gpu", "mi300x"), ("cpu", "zen3")])
def test_drawn_executions_race_at_the_same_accesses(kind, machine):
    safe = sum(compare(Batch(Random(f"{machine}{seed}"), kind, 70), machine) for seed in range(10))
    assert 70 < safe < 630


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_single_executions_give_the_same_verdict(kind):
    """Alone, an execution takes the short cuts for one block, one device and nothing contested."""
    safe = sum(compare(Batch(Random(seed), kind, 1), "h100" if kind == "gpu" else "zen3") for seed in range(30))
    assert 0 < safe < 30


def test_collecting_clocks_changes_nothing(monkeypatch):
    monkeypatch.setattr(sweep, "FEWEST_NODES_COLLECTED", 0)
    monkeypatch.setattr(sweep, "WORK_PER_CALL", 200)
    assert compare(Batch(Random(1), "gpu", 60), "h100") < 60
