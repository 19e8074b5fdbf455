import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tracekit

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = (ROOT / "tracekit", ROOT / "replay" / "tracekit_replay", ROOT / "schemas" / "tracekit_schemas")
HEAVY = {"numpy", "numba", "polars", "pyarrow", "duckdb", "altair", "distributed", "elftools", "jinja2"}


def test_the_wheel_has_every_file_of_the_packages(tmp_path):
    pytest.importorskip("hatchling", reason="needs the build backend")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    files = [(package, path) for package in PACKAGES for path in package.rglob("*") if path.is_file()]
    wanted = {str(path.relative_to(package.parent)) for package, path in files if "__pycache__" not in path.parts}
    assert wanted - set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()) == set()


def test_imports_point_down():
    for depth, package in enumerate(PACKAGES):
        source = "".join(path.read_text(encoding="utf-8") for path in package.rglob("*.py"))
        imported = set(re.findall(r"^\s*(?:from|import) (tracekit\w*)", source, re.MULTILINE))
        assert imported <= {lower.name for lower in PACKAGES[depth:]}


@pytest.mark.parametrize("command", ["--help", "machines", "policies", "kernels", "formats"])
def test_light_commands_load_no_heavy_library(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tracekit", command], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded & HEAVY == set()


def test_every_public_name_loads_and_is_no_module():
    assert [name for name in tracekit.__all__ if not callable(getattr(tracekit, name))] == []
