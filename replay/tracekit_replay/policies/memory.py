"""The memory type, which belongs to a whole allocation."""

import polars as pl

from tracekit_replay.policies.plan import IS_GLOBAL, TOUCHES_DATA, Plan, Scene, overridden
from tracekit_schemas.vocabulary import Memory


def memory(scene: Scene) -> Plan:
    symbols = scene.program.symbols
    touched = scene.program.requests["symbol"].filter(scene.pick(TOUCHES_DATA & IS_GLOBAL)).unique()
    if touched.is_empty():
        return Plan(caveats=("it finds no access to global memory",))
    regions = symbols["region"].gather(touched).drop_nulls().to_list()
    within = pl.col("symbol").is_in(touched.to_list()) | pl.col("region").is_in(regions)
    rows = symbols.select(within.fill_null(False)).to_series().to_numpy()
    unnamed = ("the trace does not name this data, so all unnamed memory changes",) if scene.where and rows[0] else ()
    return Plan(symbols=overridden(symbols, rows, memory=Memory[str(scene.value).upper()]), caveats=unnamed)
