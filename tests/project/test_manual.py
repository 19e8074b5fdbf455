"""The manual's commands are run, and nothing that users can name is missing from it."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import tracekit
from tracekit.cli.main import load_app
from tracekit.store.views import public_views

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) ([\w.-]+\.\w+)\n")
FIGURE = re.compile(r"(?<![\w:])(\d[\d,]*(?:\.\d+)?)")
SHELL_WORDS = {"|", ">", "&&", "||", "cc", "c++"}
QUICK_PAGES = {"api.md"}
COMMANDS = typer.main.get_command(load_app()).commands


def text(page):
    return PAGES[page].read_text(encoding="utf-8")


def run_block(code, cli, *, in_process):
    """What it prints. A command spends a second on imports, so plain `tracekit` lines run in this process."""
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines() if "<<" not in code]
    if in_process and lines and all(words[0] == "tracekit" and not SHELL_WORDS & set(words) for words in lines):
        outcomes = [cli(*words[1:]) for words in lines]
        assert [outcome for outcome in outcomes if outcome.status] == [], code
        return "".join(outcome.out for outcome in outcomes)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_page(page, cli, *, in_process=True):
    """In order, in one folder. A block that starts with a file name in a comment is saved under it."""
    shutil.copytree(ROOT / "fixtures", "fixtures")
    printed = ""
    for language, code in BLOCK.findall(text(page)):
        if name := FILE_NAME.match(code):
            Path(name[1]).write_text(code, encoding="utf-8")
        elif language == "sql":
            assert len(tracekit.sql("tracekit.data", code)), code
        elif language == "sh":
            if re.search(r"\b(cc|c\+\+|calibrate)\s", code) and not shutil.which("cc"):
                pytest.skip("needs a C compiler")
            printed += run_block(code, cli, in_process=in_process)
    return printed


@pytest.mark.shell
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page not in QUICK_PAGES))
        for page in PAGES
        if "```sh" in text(page) and page != "README.md"
    ],
)
def test_the_commands_of_a_page_run(page, cli):
    assert run_page(page, cli, in_process=page != "walkthrough.md")


def test_the_readme_prints_what_it_shows(cli):
    """Word for word, but that each recording's figures may differ by a tenth."""
    printed = run_page("README.md", cli, in_process=False)
    shown = next(code for language, code in BLOCK.findall(text("README.md")) if language == "text")
    for paragraph in shown.split("\n\n"):
        parts = FIGURE.split(" ".join(paragraph.split()))
        found = re.search(FIGURE.pattern.join(map(re.escape, parts[::2])), " ".join(printed.split()))
        assert found, f"{paragraph}\n{printed}"
        real, stated = ([float(one.replace(",", "")) for one in figures] for figures in (found.groups(), parts[1::2]))
        assert real == pytest.approx(stated, rel=0.1)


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


def test_the_manual_has_each_public_functions_parameters():
    for name in tracekit.__all__:
        if inspect.isfunction(function := getattr(tracekit, name)):
            listed = re.search(rf"`{name}\((.*?)\)`", text("api.md"))[1].replace("*, ", "")
            assert listed.split(", ") == list(inspect.signature(function).parameters), name


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", text(page)))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", BLOCK.sub("", text(page))):
        headings = re.findall(r"^#+ (.*)", text(Path(target).name or page), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
    assert page == "README.md" or f"({PAGES[page].relative_to(ROOT)})" in text("README.md")
