"""Loops that a recording cannot count. `dawdle` has one, which one of its two warps goes round 8,000 times."""

import shutil

import pytest

import tracekit
from tracekit.store.reader import read_program
from tracekit.store.run import speedup_words
from tracekit_schemas.vocabulary import Blind, Flag, Op

HEAD = '"ID","Kernel Name","gpu__time_duration.sum","smsp__inst_executed.sum"\n"","","ns","inst"\n'
DAWDLE = '"0","dawdle(int *)","13,216","10,000"\n'


@pytest.fixture
def ingested(fixtures, tmp_path):
    def ingest(case, measured=None):
        shutil.copytree(fixtures / "cuda" / "order" / case, tmp_path / "dump")
        if measured is not None:
            (tmp_path / "dump" / "measured.csv").write_text(measured)
        return tracekit.ingest(tmp_path / "dump", tmp_path / "trace").path

    return ingest


@pytest.mark.parametrize(("case", "known"), [("dawdle", False), ("ticket_lock", True), ("ring", True)])
def test_only_a_loop_with_no_access_leaves_the_work_unknown(ingested, case, known):
    [run] = tracekit.replay(ingested(case), check=False)
    assert run.work_known == known
    assert any("how often it went round" in caveat for caveat in run.caveats) != known


def test_a_measured_run_gives_the_loop_its_instructions_and_the_run_its_real_time(ingested):
    trace = ingested("dawdle", f'==PROF== Connected\n{HEAD}"0","other()","5","5"\n{DAWDLE}')
    program = read_program(trace)
    is_row = program.requests["op"].to_numpy() != Op.WORK
    ran = sum(
        int(events.work.sum() + (is_row[events.request] & (events.flags & Flag.CONTINUES.value == 0)).sum())
        for events in program.batches()
    )
    assert ran == pytest.approx(10_000, abs=2)
    [run] = tracekit.replay(trace, check=False)
    assert (run.measured_ns, run.work_known) == (13_216, True)


@pytest.mark.parametrize(
    ("measured", "words"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM\n", "ERR_NVGPUCTRPERM"),
        ("", "no times"),
        (HEAD + '"0","dawdle(int *)","n/a"\n', "no times"),
        (HEAD + DAWDLE * 2, "not those that were recorded"),
    ],
)
def test_a_measured_run_that_failed_or_differs_is_left_out(ingested, caplog, measured, words):
    assert Blind.TRIP_COUNTS in read_program(ingested("dawdle", measured)).blind
    assert words in caplog.text


@pytest.mark.parametrize(("speedup", "words"), [(3, "1x to 3x"), (0.5, "0.5x to 1x")])
def test_with_unknown_work_a_speed_up_is_a_range(speedup, words):
    assert speedup_words(speedup, True, False) == words


def test_the_measured_instructions_have_the_mix_of_the_loop(fixtures, tmp_path):
    """The loop is over 300 naps and a few other instructions. Here each nap is a sine."""
    dump = shutil.copytree(fixtures / "cuda" / "order" / "dawdle", tmp_path / "dump")
    (dump / "measured.csv").write_text(HEAD + DAWDLE)
    listing = (dump / "module-0.sass").read_text()
    (dump / "module-0.sass").write_text(listing.replace("NANOSLEEP 0xf4240", "MUFU.SIN R9, R9"))
    batches = list(read_program(tracekit.ingest(dump, tmp_path / "trace").path).batches())
    assert 9_500 < sum(int(events.cycles.sum()) for events in batches) <= 10_000
