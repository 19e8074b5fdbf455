import pytest

import tracekit
from tracekit_replay.passes.repeats import cycles

SOLVER = """
from tracekit.emulator import kernel

@kernel(machine="mi300x")
def solver(emu):
    grids, total = emu.buffer("grids", (2, 512)), emu.buffer("total", 1)
    for step in range(60):
        t = emu.launch(2, 256, name="relax")
        t.load(grids[step % 2, t.block * 256 + t.thread])
        t.store(grids[1 - step % 2, t.block * 256 + t.thread])
        t.atomic(total[0], order="seq_cst")
"""


@pytest.mark.slow
def test_a_replay_says_what_it_reused_under_each_policy_and_can_be_told_not_to(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(cycles, "FEWEST_ROWS_SAVED", 1)
    (tmp_path / "solver.py").write_text(SOLVER)
    tracekit.emulate("solver.py")
    asked = ("replay", "--json", "-p", "order=relaxed", "-p", "warp-aggregate", "-p", "privatize=block")
    for short, full in zip(cli(*asked).json["runs"], cli(*asked, "--no-reuse").json["runs"], strict=True):
        assert [sum("of the 60 launches reuse" in note for note in run["caveats"]) for run in (short, full)] == [1, 0]
        assert short["time_ns"] == pytest.approx(full["time_ns"], rel=0.01)
        assert short["counters"] == pytest.approx(full["counters"], rel=0.01)
        assert (short["verdict"], short["visibility"]) == (full["verdict"], full["visibility"])
