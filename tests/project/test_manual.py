"""The manual's commands are run, and nothing that users can name is missing from it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import tracekit
from tracekit.cli.main import load_app
from tracekit.queries import public_views

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) ([\w.-]+\.\w+)\n")
COMMANDS = typer.main.get_command(load_app()).commands


def text(page):
    return PAGES[page].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if "```sh" in text(page)])
def test_the_commands_of_a_page_run(page, tmp_path):
    """In order, in one folder. A block that starts with a file name in a comment is saved under it."""
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in BLOCK.findall(text(page)):
        if name := FILE_NAME.match(code):
            (tmp_path / name[1]).write_text(code, encoding="utf-8")
        elif language == "sql":
            assert len(tracekit.sql(tmp_path / "tracekit.data", code)), code
        elif language == "sh":
            if re.search(r"\b(cc|c\+\+|calibrate)\s", code) and not shutil.which("cc"):
                pytest.skip("needs a C compiler")
            done = subprocess.run(["sh", "-ec", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("listing", ["policies", "machines", "kernels", "formats"])
def test_all_that_is_listed_is_in_the_manual(cli, listing):
    listed = cli(listing, "--json").json
    names = [entry["name"] for entry in (listed[listing] if isinstance(listed, dict) else listed)]
    assert len(names) >= 5
    assert [name for name in names if f"`{name}" not in text(f"{listing}.md")] == []


def test_every_command_and_option_has_help_and_is_in_the_manual():
    manual = "".join(map(text, PAGES))
    for name, command in COMMANDS.items():
        assert command.help
        assert f"`{name}" in text("commands.md"), name
        assert [
            option.opts[0] for option in command.params if option.opts[0][0] == "-" and option.opts[0] not in manual
        ] == []


def test_every_view_and_public_name_is_in_the_manual():
    assert [view for view in public_views() if f"`{view}`" not in text("sql.md")] == []
    assert [name for name in tracekit.__all__ if not re.search(rf"`{name}\b", text("api.md"))] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", text(page)))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
    assert page == "README.md" or f"(docs/{page})" in text("README.md")
