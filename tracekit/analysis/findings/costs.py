"""The sites that cost most for a group of causes, with their data and counters."""

from typing import Any

from tracekit.analysis.findings.finding import MOST_OF_A_KIND, Evidence
from tracekit.queries import quote
from tracekit_schemas.vocabulary import Counter


def costly_sites(evidence: Evidence, *causes: str) -> list[dict[str, Any]]:
    """Each with `time_ns`, its main `cause` and `op`, its `symbols` and every counter."""
    counters = ", ".join(f"sum({counter.label})::BIGINT AS {counter.label}" for counter in Counter)
    return evidence.rows(f"""
        WITH costs AS (
            SELECT * {evidence.view("_costs")} AND cause IN ({", ".join(map(quote, causes))}) AND time_ns > 0
        ), causes AS (
            SELECT site, first(cause ORDER BY time_ns DESC, cause) AS cause
            FROM (SELECT site, cause, sum(time_ns) AS time_ns FROM costs GROUP BY ALL) GROUP BY site
        ), parts AS (
            SELECT site, symbol, op, sum(time_ns) AS time_ns FROM costs GROUP BY ALL
        ), totals AS (
            SELECT site, sum(time_ns) AS time_ns, first(op ORDER BY time_ns DESC, op) AS op,
                list(symbol ORDER BY time_ns DESC, symbol) AS symbols
            FROM parts GROUP BY site
        ), counted AS (
            SELECT site, {counters} {evidence.view("site_counters")} GROUP BY site
        )
        SELECT site, time_ns, cause, op, symbols, coalesce(COLUMNS('^(l[123]|dram|link|cas)_.*'), 0)
        FROM totals JOIN causes USING (site) LEFT JOIN counted USING (site)
        ORDER BY time_ns DESC, site LIMIT {MOST_OF_A_KIND}
    """)


def located(evidence: Evidence, cost: dict[str, Any], view: str = "site_costs") -> dict[str, Any]:
    """The fields that every finding about one site has."""
    return {"site": cost["site"], "symbol": cost["symbols"][0], "sql": evidence.view(view, site=cost["site"])}
