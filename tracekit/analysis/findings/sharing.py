"""Lines that move between cores, or that atomics queue on."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tracekit.analysis.findings.finding import MOST_OF_A_KIND, Evidence, Finding, at, listing, place
from tracekit.wording import counted

_PAIR_FIRST = 'ORDER BY hits DESC, line, "offset", other_offset, site, other_site'


def false_sharing(evidence: Evidence) -> Iterator[Finding]:
    # One finding for a pair of variables, however many fields, elements and sites take part.
    data = "[coalesce(region, symbol, line::VARCHAR), coalesce(other_region, other_symbol, line::VARCHAR)]"
    for group in _groups(evidence, "false_sharing", f"list_sort({data})"):
        top = group["top"]
        sides = sorted((top[f"{side}offset"] or 0, _side(top, side)) for side in ("", "other_"))
        which = "a line" if top["symbol"] or top["line"] is None else f"the line at {top['line']:#x}"
        lines = f" on {counted(group['lines'], 'line')}" if group["lines"] > 1 else ""
        if evidence.on_gpu:
            why = f"Atomics on different words queue behind each other: {counted(group['hits'], 'time')}{lines}."
        else:
            why = (
                "The threads use different bytes, yet each write takes the whole line from the other cores: "
                f"{counted(group['hits'], 'miss', 'misses')}{lines}."
            )
        if victims := listing(group["readers"]):
            why += f" Threads that only read {victims} there pay as well."
        one_region = top["region"] if top["region"] == top["other_region"] else None
        yield evidence.finding(
            group["time_ns"],
            kind="false_sharing",
            title=f"False sharing: {sides[0][1]} and {sides[1][1]} share {which}",
            why=why,
            advice=f"Give each a {evidence.machine.integer('line')}-byte line of its own.",
            try_policy=at("pad", one_region),
            sql=_rows_behind(evidence, "false_sharing", top),
            **{name: top[name] for name in ("site", "symbol", "other_site", "other_symbol")},
        )


def true_sharing(evidence: Evidence) -> Iterator[Finding]:
    for group in _groups(evidence, "true_sharing", "coalesce(symbol, line::VARCHAR)"):
        top = group["top"]
        data = top["symbol"] or (f"the data at {top['line'] + top['offset']:#x}" if top["line"] is not None else "data")
        uses = evidence.requests.filter(
            pl.col("symbol") == top["symbol"] if top["symbol"] else pl.col("site") == top["other_site"]
        )
        if uses["role"].is_not_null().any():
            advice, policy = "It is a lock: take it less often, or split what it guards.", None
        elif (uses["op"] == "wait").any():
            advice, policy = "It is a flag, so it has to move: hand over more at a time.", None
        elif (uses["op"] == "atomic").any():
            advice, policy = "If it is a sum or a count, keep one per thread and add them up.", "privatize"
        else:
            advice, policy = "Hand the data over less often, or keep it with one thread.", None
        what = "queue on the same word" if evidence.on_gpu else "need bytes that another core has written"
        yield evidence.finding(
            group["time_ns"],
            kind="true_sharing",
            title=f"True sharing: threads contend for {data} ({listing(map(place, group['sites']))})",
            why=f"{counted(group['hits'], 'access', 'accesses')} {what}. Padding cannot remove this.",
            advice=advice,
            try_policy=policy and at(policy, top["symbol"]),
            sql=_rows_behind(evidence, "true_sharing", top),
            **{name: top[name] for name in ("site", "symbol", "other_site", "other_symbol")},
        )


def _groups(evidence: Evidence, view: str, key: str) -> list[dict[str, Any]]:
    return evidence.rows(f"""
        WITH meetings AS (SELECT * {evidence.view(view)})
        SELECT sum(time_ns) AS time_ns, sum(hits)::BIGINT AS hits, count(DISTINCT line) AS lines,
            first(meetings {_PAIR_FIRST}) AS top, list(DISTINCT site ORDER BY site) AS sites,
            coalesce(list(DISTINCT symbol ORDER BY symbol) FILTER (
                symbol IN (SELECT symbol {evidence.view("line_uses")} GROUP BY symbol HAVING sum(writes) = 0)
            ), []) AS readers
        FROM meetings GROUP BY {key} ORDER BY time_ns DESC, hits DESC, min(line) LIMIT {MOST_OF_A_KIND}
    """)


def _side(pair: dict[str, Any], side: str) -> str:
    offset = pair[f"{side}offset"]
    data = pair[f"{side}element"] or ("data" if offset is None else f"offset {offset}")
    return f"{data} ({place(pair[f'{side}site'])})"


def _rows_behind(evidence: Evidence, view: str, top: dict[str, Any]) -> str:
    column = next(name for name in ("region", "symbol", "line") if top[name] is not None or name == "line")
    return f"{evidence.view(view, **{column: top[column]})} ORDER BY hits DESC"
