"""Names beside the numbers in a run's tables.

A policy adds requests and moves data, so a run is named by its own program and not by the stored trace.
"""

import polars as pl

from tracekit_schemas.builder import UNKNOWN
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Op
from tracekit_schemas.words import CHAIN_LINK

NO_SITE = "(launch)"
_WITH_CHAINS = ("costs", "sharing", "locks", "races", "stale_reads")
_OP_LABELS = pl.Series([{op.value: op.label for op in Op}.get(code) for code in range(max(Op) + 1)])


def named(name: str, table: pl.DataFrame, program: Program) -> pl.DataFrame:
    if name == "launches":
        return table.join(program.launches.select("launch", "kernel", "device"), on="launch", maintain_order="left")
    plan = _with_names(table.lazy(), table.columns, program, with_chains=name in _WITH_CHAINS)
    # Most of a run's tables are empty, and running their joins would take a twentieth of a short command.
    return plan.collect() if len(table) else pl.DataFrame(schema=plan.collect_schema())


def _with_names(table: pl.LazyFrame, columns: list[str], program: Program, *, with_chains: bool) -> pl.LazyFrame:
    requests, regions = _requests(program, with_chains=with_chains), program.regions.lazy()
    for side in ("", "other_"):
        if f"{side}request" in columns:
            table = table.join(_prefixed(requests, side), on=f"{side}request", how="left")
            table = table.with_columns(pl.col(f"{side}site").fill_null(NO_SITE))
        if f"{side}stream" in columns:
            threads = _prefixed(program.streams.lazy().select("stream", "launch", "block", "warp", "thread"), side)
            table = table.join(threads, on=f"{side}stream", how="left")
        if f"{side}offset" in columns:
            table = _with_elements(table, side, pl.col("line") + pl.col(f"{side}offset"), regions)
        if f"{side}addr" in columns:
            table = _with_elements(table, side, pl.col(f"{side}addr"), regions)
    return table


def _requests(program: Program, *, with_chains: bool) -> pl.LazyFrame:
    requests = program.requests
    sites, symbols = program.sites[requests["site"]], program.symbols[requests["symbol"]]
    return sites.lazy().select(
        request=requests["request"],
        site="name",
        kernel="kernel",
        symbol=pl.lit(symbols["name"]).replace(UNKNOWN, None),
        region=symbols["region"],
        op=pl.lit(_OP_LABELS).gather(requests["op"]),
        **{"chain": _chain()} if with_chains else {},
    )


def _chain() -> pl.Expr:
    """Innermost first, from the site's own function. A site that has neither that nor callers has none."""
    own = pl.coalesce(pl.format("{} ({})", "function", "name"), "name")
    chain = pl.concat_list(own, pl.col("callers").fill_null([])).list.join(CHAIN_LINK)
    return pl.when(chain != pl.col("name")).then(chain)


def _prefixed(table: pl.LazyFrame, side: str) -> pl.LazyFrame:
    return table.select(pl.all().name.prefix(side))


def _with_elements(table: pl.LazyFrame, side: str, addr: pl.Expr, regions: pl.LazyFrame) -> pl.LazyFrame:
    """Adds `element`: the symbol with the index filled in, such as `locks[3].owner`."""
    symbol = pl.col(f"{side}symbol")
    wanted = table.filter(symbol.str.contains("[]", literal=True))
    arrays = regions.select(pl.col("name").alias(f"{side}region"), _base="base", _stride="stride")
    arrays = arrays.join(wanted, on=f"{side}region", how="semi", maintain_order="left").sort("_base")
    located = (
        table.with_columns(_addr=addr.fill_null(0))
        .sort("_addr")
        .join_asof(arrays, left_on="_addr", right_on="_base", by=f"{side}region", check_sortedness=False)
    )
    index = (pl.col("_addr") - pl.col("_base")) // pl.col("_stride")
    parts = symbol.str.splitn("[]", 2).struct
    element = pl.concat_str(parts.field("field_0"), pl.lit("["), index, pl.lit("]"), parts.field("field_1"))
    return located.select(*table.collect_schema(), pl.coalesce(element, symbol).alias(f"{side}element"))
