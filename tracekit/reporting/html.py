"""A page as one HTML file that needs no network."""

import importlib.metadata
import logging
import os
import re
from functools import partial
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from tracekit.reporting import DEFAULT_PAGE
from tracekit.reporting.page import Page, Source
from tracekit.reporting.quotes import site_pattern
from tracekit.store.atomic import write_file
from tracekit_replay.folders import cache_folder
from tracekit_replay.progress import stage
from tracekit_schemas.errors import TracekitError

_SIGNATURE = b'<meta name="generator" content="tracekit">'


def check_page_output(path: Path, *, force: bool) -> None:
    """As with traces, the default output is replaced if it is ours, and any other needs `force`."""
    if path.is_dir():
        raise TracekitError(f"{path} is a folder: name a file, such as {path / DEFAULT_PAGE}")
    if not force and path.is_file() and (path.absolute() != DEFAULT_PAGE.absolute() or _is_users(path)):
        raise TracekitError(f"{path} exists: give --force to replace it")


def write_page(page: Page, path: Path) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    anchors = _anchors(page)
    environment.filters["linked"] = partial(_linked, site_pattern(anchors), anchors)
    text = environment.get_template("page.html").render(page=page, anchors=anchors, vega=Markup(_vega()))
    if path.is_file() and _is_users(path):
        kept = path
        while os.path.lexists(kept):
            kept = kept.with_name(f"{kept.name}.old")
        write_file(kept, path.read_bytes())
        logging.getLogger("tracekit").warning("%s was no page of tracekit's, so it is kept as %s.", path, kept)
    write_file(path, text.encode(errors="replace"))


def _anchors(page: Page) -> dict[str, str]:
    """For each site that is quoted, the id of its line."""
    targets = (block for block in page.blocks() if isinstance(block, Source) and block.is_target)
    lines = (line for source in targets for line in source.lines if line.sites)
    return {site: f"line-{number}" for number, line in enumerate(lines, 1) for site in line.sites}


def _linked(sites: re.Pattern[str], anchors: dict[str, str], text: str) -> Markup:
    link = Markup('<a href="#{}">{}</a>')
    parts = enumerate(sites.split(text))
    return Markup().join(link.format(anchors[part], part) if place % 2 else escape(part) for place, part in parts)


def _is_users(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(head := file.read(1024)) and _SIGNATURE not in head


def _vega() -> str:
    """Bundling takes seconds, so it is done once."""
    cached = cache_folder() / f"vega-{importlib.metadata.version('vl-convert-python')}.js"
    if not cached.exists():
        import vl_convert

        with stage("bundling the charts' script"):
            write_file(cached, vl_convert.javascript_bundle().encode())  # type: ignore[call-arg]
    return cached.read_text(encoding="utf-8")
