"""A page as one HTML file that needs no network."""

import importlib.metadata
from pathlib import Path

import jinja2
from markupsafe import Markup

from tracekit.reporting import DEFAULT_PAGE
from tracekit.reporting.page import Page
from tracekit.store.atomic import write_file
from tracekit_replay.folders import cache_folder
from tracekit_schemas.errors import TracekitError

_SIGNATURE = b'<meta name="generator" content="tracekit">'


def check_page_output(path: Path, *, force: bool) -> None:
    """As with traces, the default output is replaced if it is ours, and any other needs `force`."""
    if path.is_dir():
        raise TracekitError(f"{path} is a folder: name a file, such as {path / DEFAULT_PAGE}")
    if force or not path.is_file():
        return
    with path.open("rb") as file:
        if path.absolute() != DEFAULT_PAGE.absolute() or _SIGNATURE not in file.read(1024):
            raise TracekitError(f"{path} exists: give --force to replace it")


def write_page(page: Page, path: Path) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    text = environment.get_template("page.html").render(page=page, vega=Markup(_vega()))
    write_file(path, text.encode(errors="replace"))


def _vega() -> str:
    """Bundling takes seconds, so it is done once."""
    cached = cache_folder() / f"vega-{importlib.metadata.version('vl-convert-python')}.js"
    if not cached.exists():
        import vl_convert

        write_file(cached, vl_convert.javascript_bundle().encode())  # type: ignore[call-arg]
    return cached.read_text(encoding="utf-8")
