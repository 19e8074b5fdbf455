from functools import partial

import pytest

from tests.importers.stored import imported, imported_text
from tracekit import TracekitError
from tracekit.importers import dinero
from tracekit.importers.text import read_chunks
from tracekit_schemas.vocabulary import Blind


@pytest.mark.parametrize(
    ("line", "thread", "size", "blind"),
    [
        ("0x401000: W 0xffffffff00001000", 0, 1, {Blind.SIZES, Blind.THREADS}),
        ("0x401000: W 0xffffffff00001000; TID: 77", 77, 1, {Blind.SIZES}),
        ("  0x0000000000401000: W 0xffffffff00001000  8                  0", 0, 8, {Blind.THREADS}),
        ("0x401000: W 0xffffffff00001000 4 3 0x2a", 3, 4, set()),
    ],
)
def test_each_pinatrace_form(tmp_path, line, thread, size, blind):
    stored = imported_text(tmp_path, f"#\nmain\n{line}\n#eof")
    assert stored.rows("thread", "op", "addr", "size", "pc") == [(thread, "store", 0xFFFFFFFF00001000, size, 0x401000)]
    assert set(stored.program.blind) & {Blind.SIZES, Blind.THREADS} == blind
    assert stored.count_skipped("not accesses") == 1


@pytest.mark.parametrize("size", [8, 1000])
def test_a_dinero_access_belongs_to_the_latest_fetch(tmp_path, monkeypatch, size):
    monkeypatch.setattr(dinero, "read_chunks", partial(read_chunks, size=size))
    stored = imported_text(tmp_path, "2 400\n2 404\n2 408\n0 1000\n1 1004 note\n4 0\n2 40c\n1 2000", "trace.din")
    assert stored.rows("op", "addr", "pc", "work") == [
        ("load", 0x1000, 0x408, 2),
        ("store", 0x1004, 0x408, 0),
        ("store", 0x2000, 0x40C, 0),
    ]
    assert (stored.count_skipped("fetches"), stored.count_skipped("flush")) == (4, 1)


def test_dinero_is_not_recognised_by_content_alone(tmp_path):
    with pytest.raises(TracekitError, match="unrecognised"):
        imported_text(tmp_path, "0 1000\n")
    assert imported_text(tmp_path, "0 1000\n", format="dinero").rows("addr") == [(0x1000,)]


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("pinatrace", "0x1: R 0x10\n0x1: R 0x1", "input:2: .* cut off"),
        ("pinatrace", "0x1: R 0x10\n0x1: X 0x10\n", "input:2: '0x1: X 0x10': not"),
        ("pinatrace", "W 140737488347144\n", "input:1: .* not"),
        ("pinatrace", "0x1: R 0x10 0\n", "input:1: .* sizes run from 1"),
        ("dinero", "0 1000\n7 1000\n", "input:2: '7 1000': not a label"),
        ("dinero", "0 1000\n0 10", "input:2: .* cut off"),
    ],
)
def test_a_broken_list_is_refused_at_its_line(tmp_path, format, text, message):
    with pytest.raises(TracekitError, match=message):
        imported_text(tmp_path, text, format=format)


@pytest.mark.parametrize(
    ("name", "loads", "stores", "threads"),
    [
        ("pinatrace/manual-example.out", 1982, 3018, 1),
        ("pinatrace/with-tid.out.xz", 100032, 1, 10001),
        ("dinero/cc1.din", 1571, 829, 1),
    ],
)
def test_real_lists_have_their_known_counts(tmp_path, shared, name, loads, stores, threads):
    stored = imported(tmp_path, shared / "samples" / name)
    assert (stored.counts()["load"], stored.counts()["store"], len(stored.program.streams)) == (loads, stores, threads)
