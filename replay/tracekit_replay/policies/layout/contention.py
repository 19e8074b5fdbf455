"""The data that `pad` and `split-fields` apply to: what WHERE names, or else what the baseline found falsely shared."""

import numpy as np
import polars as pl

from tracekit_replay.policies.edits.address_map import relocated
from tracekit_replay.policies.layout.ranges import separated
from tracekit_replay.policies.layout.space import FreeSpace, homes
from tracekit_replay.policies.plan import IS_GLOBAL, IS_LOCK, TOUCHES_DATA, Plan, Scene, matching
from tracekit_replay.policies.survey import distinct, folded, lanes_of
from tracekit_replay.program import Program
from tracekit_schemas.events import Array

# A region with less of the false sharing keeps its type: a few lines do not justify growing a whole array.
_MINOR_SHARE = 0.01


class Contention:
    def __init__(self, scene: Scene) -> None:
        program = scene.program
        self.scene, self.space = scene, FreeSpace(program)
        self.line = scene.machine.integer("line")
        self._chosen = scene.pick(TOUCHES_DATA & IS_GLOBAL)
        self.symbols = set(program.requests["symbol"].filter(self._chosen))
        pairs = scene.sharing().filter("is_false")
        one, other = (homes(program, pairs[f"{side}request"], pairs[f"{side}addr"]) for side in ("", "other_"))
        # The falsely shared pairs, with the columns of `homes` for each side.
        self.pairs = pairs.hstack(one).hstack(other.select(pl.all().name.prefix("other_")))

    def region_names(self) -> list[str]:
        program = self.scene.program
        if self.scene.where:
            names = set(program.symbols["region"].gather(sorted(self.symbols)))
        else:
            sides = pl.concat([self.pairs.select("hits", name=column) for column in ("name", "other_name")])
            shares = sides.group_by("name").agg(pl.col("hits").sum())
            names = set(shares.filter(pl.col("hits") >= _MINOR_SHARE * pl.col("hits").sum())["name"])
        return sorted(names & set(program.regions.filter(pl.col("size") > 0)["name"]))

    def finished(self, plan: Plan, settled: list[str], unit: int, nothing: str) -> Plan:
        """Adds the separation of bytes that no type describes. The `settled` regions are left as the plan has them."""
        scene, program = self.scene, plan.applied_to(self.scene.program)
        is_settled = [pl.col(column).is_in(settled).fill_null(False) for column in ("name", "other_name")]
        pairs = relocated(self.pairs.filter(~pl.all_horizontal(is_settled)), plan)
        if scene.where:
            pairs = pairs.filter(pl.any_horizontal(pl.col("symbol", "other_symbol").is_in(sorted(self.symbols - {0}))))
        lines = (
            pairs.filter(pl.col("addr") // self.line == pl.col("other_addr") // self.line)
            .group_by(line=pl.col("addr") // self.line * self.line)
            .agg(pl.col("hits").sum())
            .sort("hits", "line", descending=[True, False])["line"]
        )
        movable = np.ones(program.requests.height, bool)
        if scene.where:
            lines = pl.concat([lines, self._untyped_lines()]).unique(maintain_order=True)
            movable = np.pad(self._chosen, (0, len(movable) - len(self._chosen)))
        plan = plan.then(separated(program, lines.to_numpy(), movable, self.line, unit, self.space))
        if plan.edits or plan.caveats:
            return plan
        unprompted = not scene.where and self.pairs.is_empty()
        return Plan(caveats=("the baseline found no false sharing" if unprompted else nothing,))

    def _untyped_lines(self) -> pl.Series:
        program = self.scene.program
        lanes = lanes_of(program, self._chosen & ~in_regions(program, program.regions["name"].unique().to_list()))
        lines = (part.select(line=pl.col("addr") // self.line * self.line) for part in lanes)
        return folded(lines, pl.DataFrame.unique)["line"].sort()


def threads_by_field(program: Program, fields: list[int], accesses: pl.Expr) -> dict[int, int]:
    """For each field with such accesses, a number that another has only if the same threads make them everywhere."""
    wanted = matching(program, accesses & IS_GLOBAL & pl.col("symbol").is_in(fields))
    lanes = distinct(program, wanted, "request", "addr", "thread")
    users = homes(program, lanes["request"], lanes["addr"]).with_columns(lanes["thread"])
    signature = pl.struct("region", "element", "thread").hash().unique().bitwise_xor()
    return dict(users.group_by("symbol").agg(signature).iter_rows())


def array_names(program: Program) -> list[str]:
    return program.regions.filter(pl.col("stride") < pl.col("size"))["name"].unique().to_list()


def lock_arrays(program: Program) -> list[str]:
    """Their other fields, such as an owner and a count, are the lock's own business."""
    symbols = program.requests["symbol"].filter(matching(program, IS_LOCK))
    return sorted(set(program.symbols["region"].gather(symbols)) & set(array_names(program)))


def in_regions(program: Program, names: list[str]) -> Array:
    """For each request, whether its symbol is in one of these regions."""
    return program.symbols["region"].is_in(names).fill_null(False).gather(program.requests["symbol"]).to_numpy()
