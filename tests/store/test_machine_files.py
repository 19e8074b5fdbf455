from dataclasses import replace

import pytest

from tracekit import TracekitError
from tracekit_replay.machine import load_machine, machine_names


def test_the_machines_of_the_interface_exist_and_each_value_has_a_source():
    gpus = ["h100", "a100", "b200", "mi100", "mi250x", "mi300x", "mi300x-cpx"]
    assert sorted(machine_names()) == sorted([*gpus, "zen3", "sapphire-rapids"])
    for name in machine_names():
        assert not [key for key, source in load_machine(name).sources.items() if "no source given" in source]


def test_a_file_builds_on_a_base_and_overrides_come_last(tmp_path):
    path = tmp_path / "small.toml"
    path.write_text('\ufeffbase = "zen3"\r\n[values]\r\nl1_size = "2KiB"\r\nline = 32\r\n', encoding="utf-8")
    machine = load_machine(f"{path}, line=128")
    assert (machine.name, machine.integer("l1_size"), machine.integer("line")) == ("small,line=128", 2048, 128)
    assert machine.calibration == "published"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("zen4", "Did you mean 'zen3'"),
        ("zen3,lin=128", "Did you mean 'line'"),
        ("zen3,line=wide", "does not suit line"),
        ("zen3,line=-1", "does not suit line"),
        ("zen3,line", "NAME=VALUE"),
        ("host", "tracekit calibrate"),
        ("absent.toml", "no such machine file"),
    ],
)
def test_a_bad_machine_is_named(spec, message):
    with pytest.raises(TracekitError, match=message):
        load_machine(spec)


def test_a_loss_is_as_clear_as_the_gain_that_undoes_it():
    machine = replace(load_machine("zen3"), error=0.25)
    assert [machine.is_clear(speedup) for speedup in (1.26, 1 / 1.26, 1.24, 1 / 1.24)] == [True, True, False, False]
