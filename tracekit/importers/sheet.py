"""Delimited tables as spreadsheets save them and people type them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from tracekit.importers.text import Chunk, line_error, read_chunks, unix_lines
from tracekit_replay.progress import Advance
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.limits import MAX_COLUMNS, MAX_LINE_BYTES

LINE = "(line)"
_SEPARATORS = ",;\t|"
_TITLE_LINES = 5000  # a profiled program's own output can precede the header
_SURPLUS = "(surplus)"

IsHeader = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Header:
    names: list[str]  # as typed, without the spaces around them
    separator: str  # with ";" a spreadsheet usually writes decimal commas
    line: int


def find_header(head: bytes, is_header: IsHeader) -> Header | None:
    """The first line whose cells satisfy `is_header`. What is above it is a title."""
    for number, line in enumerate(unix_lines(head).split(b"\n", _TITLE_LINES)[:_TITLE_LINES], 1):
        text = line.decode("utf-8-sig", errors="replace")
        separator = max(_SEPARATORS, key=text.count)
        try:
            names = [name.strip() for name in _cells(text, separator)]
        except csv.Error:
            continue
        if is_header(names):
            return Header(names, separator, number)
    return None


def read_sheet(
    path: Path, is_header: IsHeader, wanted: str, advance: Advance | None = None
) -> tuple[Header, Iterator[pl.DataFrame]]:
    """The header, and the rows below it in batches. `wanted` describes the header, for when there is none.

    A batch has a text column for each name in the header, and the line number in LINE. Cells are stripped, empty and
    missing ones are null, and empty rows are gone.
    """
    chunks = read_chunks(path, advance)
    first = next(chunks, Chunk(path, 1, b""))
    header = find_header(first.data, is_header)
    if header is None:
        raise TracekitError(f"{path} has no header row with {wanted}")
    if len(header.names) > MAX_COLUMNS:
        raise line_error(path, header.line, f"more than {MAX_COLUMNS:,} columns, which is the limit")
    named = [name for name in header.names if name]
    if len(set(named)) < len(named):
        raise line_error(path, header.line, f"two columns are called '{Counter(named).most_common(1)[0][0]}'")
    below = Chunk(path, header.line + 1, first.data.split(b"\n", header.line)[-1])
    return header, (_rows(chunk, header) for chunk in _whole_rows(chain([below], chunks)) if chunk.data.strip())


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _whole_rows(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A quoted cell may hold line ends, so a chunk that ends inside quotes gives that row to the next."""
    open_row = None
    for chunk in chunks:
        if open_row:
            chunk = Chunk(chunk.path, open_row.first_line, open_row.data + chunk.data, chunk.unterminated)
        end, quotes = len(chunk.data), chunk.data.count(b'"') if b'"' in chunk.data else 0
        while quotes % 2:
            start = chunk.data.rfind(b"\n", 0, chunk.data.rfind(b'"', 0, end)) + 1
            quotes -= chunk.data.count(b'"', start, end)
            end = start
        open_row = Chunk(chunk.path, chunk.line_at(end), chunk.data[end:]) if end < len(chunk.data) else None
        yield Chunk(chunk.path, chunk.first_line, chunk.data[:end], chunk.unterminated)
        if open_row and len(open_row.data) > MAX_LINE_BYTES:
            break
    if open_row:
        raise open_row.error(0, "a quotation mark is never closed: the file is cut off, or the cell needs quoting")


def _unpadded(data: bytes, separator: str) -> bytes:
    """The parser knows a quoted cell only if no space stands outside its quotes."""
    if b' "' not in data and b'" ' not in data:
        return data
    edge = re.escape(separator.encode()) + rb"\n"
    return re.sub(rb'(?<![^%s]) *("(?:[^"]|"")*+") *(?=[%s])' % (edge, edge), rb"\1", data)


def _rows(chunk: Chunk, header: Header) -> pl.DataFrame:
    try:
        text = chunk.data.decode()
    except UnicodeDecodeError as error:
        raise chunk.error(error.start, "the text is not UTF-8: save the file as CSV UTF-8") from error
    width = max(place for place, name in enumerate(header.names, 1) if name)
    if chunk.unterminated and text.count(header.separator) < width - 1 and text.strip(f" \t\n{header.separator}"):
        raise chunk.error(0, "the file ends in the middle of this row, so it seems to be cut off")
    names = [name or f"(unnamed {place})" for place, name in enumerate(header.names[:width])] + [_SURPLUS]
    # The parser takes its width from the first row.
    ruler = header.separator.join("x" * len(names)).encode() + b"\n"
    try:
        rows = pl.read_csv(
            ruler + _unpadded(chunk.data, header.separator),
            separator=header.separator,
            new_columns=names,
            has_header=False,
            infer_schema=False,
            truncate_ragged_lines=True,
        )[1:]
    except pl.exceptions.PolarsError as error:
        offset = max(chunk.data.find(b'"'), 0)
        raise chunk.error(offset, "a quotation mark on or below this line is out of place") from error
    line = pl.int_range(pl.len()) + chunk.first_line
    if chunk.last_line + 1 - chunk.first_line != rows.height:
        inner = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        line += inner.cum_sum() - inner
    cell = pl.col(pl.String)
    rows = rows.with_columns(line.alias(LINE))
    if '"' in text or " " in text or not text.isascii() or ("\t" in text and header.separator != "\t"):
        rows = rows.with_columns(pl.when(cell.str.strip_chars() != "").then(cell.str.strip_chars()))
    if rows[_SURPLUS].null_count() < rows.height:
        first = rows.drop_nulls(_SURPLUS)[LINE][0]
        raise line_error(chunk.path, first, f"more cells than the header's {width}: quote text that holds a separator")
    # By position, since Polars takes a name like `*` for a pattern.
    named = pl.nth([place for place, name in enumerate(header.names) if name])
    return rows.select(named, LINE).filter(pl.any_horizontal(cell.is_not_null()))
