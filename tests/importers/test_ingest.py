import gzip
import os
from importlib import import_module

import pytest

import tracekit
from tests.importers.stored import imported
from tracekit.importers.registry import COUNTER_FORMATS, FORMATS

TABLE = b"op,addr\nload,0\nstore,64\n"


def test_formats_lists_every_importer(cli):
    assert {entry["name"] for entry in cli("formats", "--json").json} == {*(f.name for f in FORMATS), *COUNTER_FORMATS}
    assert max(map(len, cli("formats").out.splitlines())) <= 80
    assert all(callable(import_module(entry.module).read) for entry in FORMATS)


def test_content_decides_the_format_and_not_the_name(cli, tmp_path):
    (tmp_path / "kernel-1.traceg").write_bytes(gzip.compress(TABLE))
    info = cli("ingest", "kernel-1.traceg", "--no-analyze", "--json").json["info"]
    assert (info["source"], info["accesses"]) == ("table", {"global": {"load": 1, "store": 1}})


def test_a_pipe_is_read_once_its_format_is_named(tmp_path):
    source, sink = os.pipe()
    os.write(sink, gzip.compress(b" L 00001000,8\n"))
    os.close(sink)
    with pytest.raises(tracekit.TracekitError, match="give --format"):
        imported(tmp_path, f"/dev/fd/{source}")
    assert imported(tmp_path, f"/dev/fd/{source}", format="lackey").counts() == {"load": 1}
    os.close(source)


def test_bad_input_gets_one_message_and_harms_nothing_stored(cli, tmp_path):
    files = {
        "table": TABLE,
        "log": b" L 00001000,8\n",
        "empty": b"",
        "empty.gz": gzip.compress(b"\n"),
        "prose": b"\nDear diary\n",
        "noise": bytes(range(256)),
        "utf16": TABLE.decode().encode("utf-16"),
        "cut.gz": gzip.compress(TABLE)[:-9],
        "late": TABLE + b"jump,0\n",
        "endless": b"x" * (1 << 21),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "folder").mkdir()
    assert cli("ingest", "table", "--no-analyze").status == 0
    before = sorted(tmp_path.rglob("*"))
    for arguments, message in {
        "absent": "absent: no such file",
        "empty": "empty is empty",
        "empty.gz": "empty.gz is empty",
        "prose": "prose:2: unrecognised format, starting 'Dear diary'",
        "noise": "unrecognised binary format",
        "utf16": "the text is UTF-16",
        "utf16 --format table": "the text is UTF-16",
        "cut.gz": "cut.gz is cut off",
        "late": "late:4: unknown op 'jump'",
        "endless": "endless:1: the line is longer than",
        "folder": "no trace is recognised in this folder",
        "folder --format lackey": "folder: Is a directory",
        "table log": "a trace has one format",
        "table --format lacky": "Did you mean 'lackey'",
        "tracekit.data": "is a tracekit trace already",
    }.items():
        outcome = cli("ingest", *arguments.split())
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), arguments
        assert message in outcome.err
    assert sorted(tmp_path.rglob("*")) == before
