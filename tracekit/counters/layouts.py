"""The profilers' tables, each brought to one row for a launch and a metric."""

import re
from pathlib import Path

import polars as pl

from tracekit.importers.files import read_head
from tracekit.importers.sheet import LINE, find_header, read_sheet
from tracekit.importers.text import line_error, quoted
from tracekit_schemas.errors import TracekitError, nearest

DURATION = "End_Timestamp - Start_Timestamp"
_KERNEL_CELL = re.compile(rb'kernel[ _]*name[" ]*[,;\t|]', re.IGNORECASE)
_LAUNCH_IDS = ("id", "dispatchid", "index")
_TIMESTAMPS = (("starttimestamp", "endtimestamp"), ("beginns", "endns"))
_COUNTER_NAME = re.compile(r"(?:[A-Z]{2,4}_\w+(?:\[\d+\])?|\w+__[\w.]+|(?:fetch|write)_?size)", re.IGNORECASE)
_NOT_COUNTERS = re.compile(r"gpu_id|end_timestamp|wave_size\w*|obj_\d+|lds_\w+|arch_\w+|[vs]gpr_count", re.IGNORECASE)


def is_counter_file(path: Path) -> bool:
    head = read_head(path) if path.is_file() else b""
    return bool(_KERNEL_CELL.search(head) and find_header(head, _is_header))


def read_metrics(path: Path) -> pl.DataFrame:
    """Columns `id`, `kernel`, `metric`, `unit`, `text` and LINE. `unit` is null throughout for rocprof."""
    header, batches = read_sheet(path, _is_header, "'Kernel Name' and 'ID' or 'Dispatch_Id'")
    if not (found := list(batches)) or not len(rows := pl.concat(found)):
        raise line_error(path, header.line, "no row follows the header")
    names = {_plain(name): name for name in header.names}

    def column(name: str) -> pl.Expr:
        if _plain(name) not in names:
            raise line_error(path, header.line, f"there is no column '{name}'. {nearest(name, header.names)}")
        return pl.col(names[_plain(name)])

    number, kernel = column(next(name for name in _LAUNCH_IDS if name in names)), column("Kernel Name")
    first = rows.head(1)
    for line in rows.filter(kernel.is_null(), number.str.contains("^[0-9]+$"))[LINE]:
        raise line_error(path, line, "this launch has no kernel name")
    # The profiled program and the profiler may print more, and joined files repeat the header.
    rows = rows.filter(kernel.is_not_null() & (kernel != names["kernelname"]))
    rows = rows.with_columns(id=number.str.replace(r"[.,]0+$", "").str.replace_all(",", ""), kernel=kernel)
    for line, text in rows.filter(~pl.col("id").str.contains(r"^[0-9]{1,18}$").fill_null(False))[LINE, "id"].rows():
        raise line_error(path, line, f"{quoted(text or '')} is not the number of a launch")
    keys = [pl.col("id").cast(pl.Int64), pl.col("kernel"), pl.col(LINE)]
    no_unit = pl.lit(None, pl.String)

    if {"metricname", "metricvalue", "metricunit"} & set(names):
        unit = column("Metric Unit").fill_null("")
        metrics = rows.select(*keys, metric=column("Metric Name"), unit=unit, text=column("Metric Value"))
    elif {"countername", "countervalue"} & set(names):
        metrics = rows.select(*keys, metric=column("Counter_Name"), unit=no_unit, text=column("Counter_Value"))
    else:
        counters = [
            name for name in header.names if _COUNTER_NAME.fullmatch(name) and not _NOT_COUNTERS.fullmatch(name)
        ]
        if not counters:
            raise line_error(path, header.line, "no column is named like a hardware counter")
        metrics = rows.select(*keys, *counters).unpivot(counters, index=["id", "kernel", LINE])
        if "id" in names and first.select(kernel).item() is not None:
            raise line_error(path, first[LINE].item(), "the row of units that follows the header is missing")
        units = pl.col("variable").replace_strict(first.select(counters).fill_null("").row(0, named=True))
        metrics = metrics.select(*keys, metric="variable", unit=units if "id" in names else no_unit, text="value")
    for start, end in _TIMESTAMPS:
        if start in names and end in names:
            times = rows.select(*keys, start=column(start), end=column(end)).drop_nulls()
            metrics = pl.concat([metrics, _durations(path, times.unique("id", keep="first", maintain_order=True))])
    if not len(metrics := metrics.drop_nulls("metric")):
        raise TracekitError(f"{path} has no metric of any launch")
    return metrics.sort("id", maintain_order=True)


def _durations(path: Path, times: pl.DataFrame) -> pl.DataFrame:
    stamps = pl.col("start", "end").str.replace(r"[.,]0{1,2}$", "").str.replace_all(r"[.,'\s]([0-9]{3})", "$1")
    times = times.with_columns(stamps.cast(pl.Int64, strict=False), typed="start")
    for line, text in times.filter((pl.col("start") <= pl.col("end")).fill_null(False).not_())[LINE, "typed"].rows():
        why = "a spreadsheet may have rounded the timestamps, so use the profiler's own file or delete their columns"
        raise line_error(path, line, f"no duration starts at {quoted(text)}: {why}")
    text = (pl.col("end") - pl.col("start")).cast(pl.String)
    return times.select("id", "kernel", LINE, metric=pl.lit(DURATION), unit=pl.lit(None, pl.String), text=text)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _is_header(names: list[str]) -> bool:
    plain = set(map(_plain, names))
    return "kernelname" in plain and not plain.isdisjoint(_LAUNCH_IDS) and "op" not in plain
