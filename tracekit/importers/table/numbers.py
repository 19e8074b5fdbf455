"""Whole numbers from cells. One that may have lost digits on its way is refused."""

import logging
import re

import numpy as np
import polars as pl

from tracekit.importers.table.sources import Batch
from tracekit.importers.text import quoted
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array

LARGEST = (1 << 64) - 1
# A data frame writes 4.0 in a column with gaps. Three zeros could be a group of thousands.
_ZERO_FRACTION = r"[.,]00?$"
_SPREADSHEET_DIGITS = 15
_KEEP_EXACT = "write addresses as 0x hex, or format the column as text"


def whole_numbers(batch: Batch, column: str, most: int = LARGEST, *, among: Array | None = None) -> Array:
    """Empty cells are 0, and so are those outside the rows `among`."""
    if not batch.has(column):
        return np.zeros(batch.rows.height, np.uint64)
    cells = batch.rows[column]
    if among is not None and not among.all():
        cells = pl.select(pl.when(pl.Series(among)).then(cells)).to_series()
    if cells.dtype.is_float():
        exact = 1 << (24 if cells.dtype == pl.Float32 else 53)
        numbers = pl.select(pl.when((cells == cells.floor()) & (cells < exact)).then(cells)).to_series()
        numbers = numbers.cast(pl.UInt64, strict=False)
    elif cells.dtype == pl.Int64 and column == "addr":
        numbers = cells.reinterpret(signed=False)  # many writers have no unsigned type
    elif cells.dtype.is_integer():
        numbers = cells.cast(pl.UInt64, strict=False)
    else:
        cells = cells.cast(pl.String) if batch.is_text else cells.cast(pl.String).str.strip_chars().replace("", None)
        numbers = _parse(cells, padded=column != "addr")
    if numbers.null_count() > cells.null_count():
        row = (numbers.is_null() & cells.is_not_null()).arg_max() or 0
        raise batch.error(row, _why_not(column, cells[row]))
    values = numbers.fill_null(0).to_numpy()
    if most < LARGEST and values.max() > most:
        row = int(np.argmax(values > most))
        raise batch.error(row, f"{column} {values[row]} is past the limit of {most:,}")
    return values


def whole_number(column: str, text: str) -> int:
    bare = re.sub(_ZERO_FRACTION, "", text)
    if re.fullmatch(r"\+?[0-9]{1,20}", bare):
        return int(bare)
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", text):
        return int(text, 16)
    raise TracekitError(_why_not(column, text))


class RoundingWatch:
    """A spreadsheet keeps 15 digits and fills up with zeros. One address may end so by chance, but not all do."""

    def __init__(self) -> None:
        self._suspicion: TracekitError | None = None
        self._zeros = 0
        self._cleared = False

    def look(self, batch: Batch, addresses: Array) -> None:
        if self._cleared or not batch.is_text or addresses.max() < 10**_SPREADSHEET_DIGITS:
            return
        cells = batch.rows["addr"].str.replace(_ZERO_FRACTION, "")
        long = cells.str.contains(rf"^\d{{{_SPREADSHEET_DIGITS + 1},}}$") & pl.Series(addresses > 0)
        surplus = cells.filter(long).unique().str.slice(_SPREADSHEET_DIGITS)
        self._cleared = surplus.str.contains("[1-9]").any()
        self._zeros += int(surplus.str.len_bytes().sum())
        if len(surplus) and not self._suspicion:
            row = long.arg_max() or 0
            message = f"addr {cells[row]} seems rounded to {_SPREADSHEET_DIGITS} digits by a spreadsheet: {_KEEP_EXACT}"
            self._suspicion = batch.error(row, message)

    def conclude(self) -> None:
        if self._suspicion and not self._cleared:
            if self._zeros >= 3:
                raise self._suspicion
            logging.getLogger("tracekit").warning("%s", self._suspicion)


def _parse(cells: pl.Series, *, padded: bool) -> pl.Series:
    numbers = cells.cast(pl.UInt64, strict=False)
    if numbers.null_count() > cells.null_count():
        is_hex = cells.str.starts_with("0x") | cells.str.starts_with("0X")
        hexadecimal = cells.str.slice(2).str.to_integer(base=16, dtype=pl.UInt64, strict=False)
        numbers = hexadecimal.zip_with(is_hex, numbers)
    if numbers.null_count() > cells.null_count():
        floats = cells.str.replace(_ZERO_FRACTION, "").cast(pl.UInt64, strict=False)
        numbers = pl.select(pl.coalesce(numbers, pl.when(floats < 1 << 53).then(floats))).to_series()
    if padded:
        return numbers
    # 00401000 is more likely hex that lacks its 0x.
    return pl.select(pl.when(~cells.str.contains(r"^0\d*[1-9]")).then(numbers)).to_series()


def _why_not(column: str, cell: object) -> str:
    text = str(cell)
    shown = f"{column} {quoted(text)}"
    if column == "addr" and re.fullmatch(r"\d([.,]\d+)?[eE]\+?\d+|\d{8,}[.,]00?", text):
        return f"{shown} has been rounded, as by a spreadsheet or a floating-point column: {_KEEP_EXACT}"
    if re.fullmatch(r"0[xX][0-9a-fA-F]+|[1-9]\d+", text):
        return f"{shown} does not fit in 64 bits"
    if column == "addr" and re.fullmatch(r"[0-9a-fA-F]+", text):
        return f"{shown} looks like hex: write it with 0x"
    return f"{shown} is not a whole number from 0 up, in plain digits or 0x hex"
