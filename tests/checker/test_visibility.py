"""This machine's verdict. The expected answers follow from what each vendor's caches and fences do."""

import pytest

from tests.checker.paper import DATA, FLAG, Paper, missing


def hand_over(*, devices=1, memory="cached", home=1, store=None, release=None, acquire=None, load=None, drain=False):
    """Blocks 0 and 1 pass a word through a relaxed flag. `release` and `acquire` are the scopes of their fences."""
    paper = Paper(memory=memory)
    paper.region("data", DATA, 4, device=home * (devices - 1))
    sender, receiver = paper.grid(2) if devices == 1 else (*paper.grid(1), *paper.grid(1, device=1))
    paper.row(sender, "store", DATA, hint=store)
    if drain:
        paper.row(sender, "drain")
    if release:
        paper.row(sender, "fence", order="release", scope=release)
    paper.row(sender, "store", FLAG, order="relaxed", scope="system")
    paper.row(receiver, "wait", FLAG, value=1, scope="system")
    if acquire:
        paper.row(receiver, "fence", order="acquire", scope=acquire)
    paper.row(receiver, "load", DATA, hint=load)
    return paper


@pytest.mark.parametrize(
    ("machine", "how", "fault"),
    [
        ("h100", {"load": "bypass_l1"}, "drain"),
        ("h100", {"release": "block", "load": "bypass_l1"}, "drain"),
        ("h100", {"release": "device"}, "invalidate-l1"),
        ("h100", {"release": "device", "load": "streaming"}, "invalidate-l1"),
        ("h100", {"release": "device", "load": "bypass_l1"}, None),
        ("h100", {"devices": 2, "release": "device", "acquire": "system"}, "writeback"),
        ("h100", {"devices": 2, "release": "system", "acquire": "device"}, None),
        # Blocks 0 and 1 are on different dies, unless the device is one die.
        ("mi300x", {"drain": True, "load": "bypass"}, "writeback"),
        ("mi300x-cpx", {"drain": True, "load": "bypass"}, None),
        ("mi300x", {"store": "streaming", "drain": True, "load": "bypass"}, "writeback"),
        ("mi300x", {"store": "bypass", "drain": True, "load": "bypass"}, None),
        ("mi300x", {"store": "bypass", "load": "bypass"}, "drain"),
        ("mi300x", {"store": "bypass", "drain": True}, "invalidate-l1"),
        ("mi300x", {"memory": "uncached", "drain": True}, "invalidate-l1"),
        # A probe drops the reader's copy only of its own device's memory.
        ("mi300x", {"devices": 2, "release": "system", "load": "streaming"}, None),
        ("mi300x", {"devices": 2, "home": 0, "release": "system", "load": "streaming"}, "invalidate-l2"),
        ("mi300x", {"devices": 2, "home": 0, "release": "system", "load": "bypass"}, None),
        ("mi250x", {"devices": 2, "home": 0, "release": "system", "acquire": "device"}, "invalidate-l2"),
        ("mi250x", {"devices": 2, "home": 0, "memory": "fine", "release": "device", "acquire": "device"}, None),
    ],
)
def test_a_racy_hand_over_is_fresh_only_if_the_machine_closes_every_gap(machine, how, fault):
    safety = hand_over(**how).check(machine)
    assert (safety.verdict, safety.visibility) == ("race", "stale" if fault else "fresh")
    assert missing(safety, "stale_reads") == ({fault} if fault else set())


@pytest.mark.parametrize(
    ("machine", "memory", "visibility"),
    [("mi100", "cached", "stale"), ("mi100", "fine", "fresh"), ("mi250x", "cached", "fresh")],
)
def test_a_safe_hand_over_is_stale_where_system_scope_never_writes_back(machine, memory, visibility):
    safety = hand_over(devices=2, memory=memory, release="system", acquire="system").check(machine)
    assert (safety.verdict, safety.visibility) == ("safe", visibility)


@pytest.mark.parametrize(("drainers", "visibility"), [((1,), "stale"), ((0, 1), "fresh")])
def test_a_bare_wait_covers_only_its_own_wave(drainers, visibility):
    paper = Paper(memory="uncached")
    *senders, receiver, _ = paper.grid(2, 2)
    paper.row(senders[0], "store", DATA)
    for wave in (0, 1):
        if wave in drainers:
            paper.row(senders[wave], "drain")
        paper.row(senders[wave], "barrier")
    paper.row(senders[1], "drain")
    paper.row(senders[1], "store", FLAG, order="relaxed")
    paper.row(receiver, "wait", FLAG, value=1)
    paper.row(receiver, "load", DATA, hint="bypass")
    assert paper.check("mi300x").visibility == visibility


def test_an_invalidate_ahead_of_the_wait_does_not_help():
    paper = Paper()
    sender, receiver = paper.grid()
    paper.row(sender, "store", DATA)
    paper.row(sender, "store", FLAG, order="release")
    paper.row(receiver, "fence", order="acquire")
    paper.row(receiver, "wait", FLAG, value=1)
    paper.row(receiver, "load", DATA)
    assert missing(paper.check(), "stale_reads") == {"invalidate-l1"}


@pytest.mark.parametrize(("machine", "visibility"), [("h100", "stale"), ("mi250x", "fresh")])
def test_lanes_go_in_step_only_on_amd(machine, visibility):
    paper = Paper()
    (warp,) = paper.grid(1)
    paper.row(warp, "store", DATA, mask=0b01, space="shared")
    paper.row(warp, "load", DATA, mask=0b10, space="shared")
    assert paper.check(machine).visibility == visibility


def test_a_read_that_comes_first_by_luck_is_stale():
    paper = Paper()
    reader, writer = paper.grid()
    paper.row(reader, "load", DATA)
    paper.row(writer, "store", DATA)
    stale = paper.check().tables["stale_reads"]
    assert stale.select("missing", "stream", "other_stream").rows() == [("wait", writer, reader)]


@pytest.mark.parametrize(("flag", "visibility"), [(False, "fresh"), (True, "stale")])
def test_a_write_must_land_before_one_that_is_meant_to_replace_it(flag, visibility):
    paper = Paper()
    first, second = paper.grid()
    paper.row(first, "store", DATA)
    if flag:
        paper.row(first, "store", FLAG, order="relaxed")
        paper.row(second, "wait", FLAG, value=1)
    paper.row(second, "store", DATA)
    assert paper.check().visibility == visibility


@pytest.mark.parametrize(("load", "visibility"), [(None, "stale"), ("bypass_l1", "fresh")])
def test_a_sum_of_many_atomics_is_judged_like_one_write(load, visibility):
    paper = Paper()
    reader, *adders = paper.grid(40)
    for adder in adders:
        paper.row(adder, "atomic", DATA)
        paper.row(adder, "fence")
        paper.row(adder, "atomic", FLAG)
    paper.row(reader, "wait", FLAG, value=len(adders))
    paper.row(reader, "load", DATA, hint=load)
    safety = paper.check()
    assert (safety.verdict, safety.visibility) == ("race", visibility)


@pytest.mark.parametrize(
    ("hint", "steps", "expected"),
    [
        (None, ["relaxed"], ("race", "fresh")),
        ("streaming", ["release"], ("safe", "stale")),
        ("streaming", ["release fence", "relaxed"], ("safe", "stale")),
        ("streaming", ["release", "store_fence"], ("safe", "stale")),
        ("streaming", ["store_fence", "release"], ("safe", "fresh")),
        ("streaming", ["seq_cst fence", "relaxed"], ("safe", "fresh")),
        ("streaming", ["seq_cst"], ("safe", "fresh")),
        ("streaming", ["store_fence", "plain"], ("race", "fresh")),
    ],
)
def test_on_x86_only_a_streaming_store_can_fall_behind_its_flag(hint, steps, expected):
    paper = Paper("cpu")
    sender, receiver = paper.threads(2)
    paper.row(sender, "store", DATA, hint=hint)
    for step in steps:
        if step == "store_fence":
            paper.row(sender, step)
        else:
            paper.row(sender, "fence" if "fence" in step else "store", FLAG, order=step.split()[0])
    paper.row(receiver, "load", FLAG, order="acquire")
    paper.row(receiver, "load", DATA)
    safety = paper.check()
    assert (safety.verdict, safety.visibility) == expected
    assert missing(safety, "stale_reads") <= {"store-fence"}


def test_starting_and_joining_a_thread_drain_streaming_stores():
    paper = Paper("cpu")
    parent, child = paper.threads(2)
    paper.row(parent, "store", DATA, hint="streaming")
    paper.row(parent, "spawn", value=child)
    paper.row(child, "load", DATA)
    paper.row(child, "store", DATA, hint="streaming")
    paper.row(parent, "join", value=child)
    paper.row(parent, "load", DATA)
    safety = paper.check()
    assert (safety.verdict, safety.visibility) == ("safe", "fresh")


def test_a_streaming_flag_is_not_vouched_for():
    paper = Paper("cpu")
    sender, receiver = paper.threads(2)
    paper.row(sender, "store", DATA)
    paper.row(sender, "store", FLAG, order="release", hint="streaming")
    paper.row(receiver, "load", FLAG, order="acquire")
    paper.row(receiver, "load", DATA)
    safety = paper.check()
    assert (safety.verdict, safety.visibility) == ("safe", "unknown")
