"""Which requests a WHERE matches."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np
import polars as pl

from tracekit_replay.passes.lane_edits import Retag
from tracekit_replay.passes.survey import distinct
from tracekit_replay.passes.tables import extended, matching
from tracekit_replay.policies import names
from tracekit_replay.policies.plan import Plan
from tracekit_schemas.errors import TracekitError, nearest
from tracekit_schemas.events import Array
from tracekit_schemas.meanings import IS_GLOBAL
from tracekit_schemas.program import Program

_LAST_ADDRESS = (1 << 64) - 1


@dataclass(frozen=True, eq=False)
class Selection:
    plan: Plan  # gives the accesses to an element or an address requests of their own
    chosen: Array  # for each request once that plan is applied
    names_data: bool
    names_element: bool = False


@dataclass(frozen=True, eq=False)
class _Match:
    requests: Array
    names_data: bool = False
    spans: Sequence[tuple[int, int]] = ()  # first and last addresses, where only some of the requests' accesses match
    names_element: bool = False


def select(program: Program, where: str | None, line_bytes: int) -> Selection:
    if where is None:
        return Selection(Plan(), np.ones(program.requests.height, bool), False)
    matches = _Names(program, line_bytes).resolve(where)
    chosen, plan = np.logical_and.reduce([match.requests for match in matches]), Plan()
    for spans in (match.spans for match in matches if match.spans):
        narrowing, chosen = _narrow(plan.applied_to(program), chosen, spans)
        plan = plan.then(narrowing)
    if not chosen.any():
        why = "each of its terms matches something, but nothing matches them all" if len(matches) > 1 else ""
        raise TracekitError(f"'{where}' matches nothing in this trace: {why or 'no access touches it'}")
    return Selection(plan, chosen, any(one.names_data for one in matches), any(one.names_element for one in matches))


def _narrow(program: Program, chosen: Array, spans: Sequence[tuple[int, int]]) -> tuple[Plan, Array]:
    first, last = np.array(sorted(spans), np.uint64).T
    probe = Retag(first, np.maximum.accumulate(last), np.empty(0, np.int64))
    touching = distinct(program, chosen, "request", keep=lambda lanes: probe.covers(lanes["addr"].to_numpy()))
    originals, count = np.sort(touching["request"].to_numpy()), program.requests.height
    copies = np.full(count, -1)
    copies[originals] = count + np.arange(len(originals))
    requests = extended(program.requests, program.requests[originals])
    return Plan(requests, edits=(Retag(probe.first, probe.last, copies),)), np.arange(requests.height) >= count


class _Names:
    def __init__(self, program: Program, line_bytes: int) -> None:
        self._program, self._line_bytes = program, line_bytes

    def resolve(self, where: str) -> list[_Match]:
        """Names may hold commas too, as in `sum<int, 4>`, so each way of cutting at them is tried."""
        pieces = where.split(",")
        resolved: dict[int, list[_Match]] = {0: []}
        for start in range(len(pieces)):
            for end in range(start + 1, len(pieces) + 1) if start in resolved else ():
                if end not in resolved and (match := self._term(",".join(pieces[start:end]).strip())):
                    resolved[end] = [*resolved[start], match]
        if len(pieces) not in resolved:
            raise self._no_match(",".join(pieces[max(resolved) :]).strip())
        return resolved[len(pieces)]

    def _term(self, term: str) -> _Match | None:
        kind, name = _split_kind(term)
        if not name:
            return None
        if kind:
            # A site can begin that way too: NVBit's are KERNEL:OPCODE, and many a kernel is called `kernel`.
            functions = self._kernels if kind == "kernel" else self._callers
            return self._find(name, functions) or self._find(term, self._sites)
        without_path = re.sub(r".*[/\\](?=[^/\\]+:\d+$)", "", term)
        return (
            self._find(term, self._sites, self._symbols)
            or self._element(term)
            or self._find(without_path, self._sites)
            or self._find(term, self._functions)
            or self._address(term)
        )

    def _find(self, typed: str, sites: list[set[str]], symbols: Sequence[set[str]] = ()) -> _Match | None:
        for matches in names.matchers(typed):
            by_site, by_symbol = (
                self._requests(column, [n for n, spellings in enumerate(table) if any(map(matches, spellings))])
                for column, table in (("site", sites), ("symbol", symbols))
            )
            if by_site.any() or by_symbol.any():
                return _Match(by_site | by_symbol, bool(by_symbol.any()))
        return None

    def _element(self, term: str) -> _Match | None:
        index = re.search(r"\[\s*(\d{1,19})\s*\]", term)
        array = index and self._find(term.replace(index[0], "[]", 1).removesuffix("[]"), [], self._symbols)
        if not index or not array:
            return None
        symbols = self._program.symbols[self._program.requests["symbol"].filter(array.requests).unique()]
        regions = self._program.regions.filter(pl.col("name").is_in(symbols["region"].drop_nulls().to_list()))
        if regions.is_empty():
            return None
        spans = [
            (base + int(index[1]) * stride, base + (int(index[1]) + 1) * stride - 1)
            for base, size, stride in regions.select("base", "size", "stride").iter_rows()
            if int(index[1]) * stride < size
        ]
        if not spans:
            count = regions.select((pl.col("size") // pl.col("stride")).max()).item()
            raise TracekitError(f"'{term}' matches nothing in this trace: {regions['name'][0]} has {count:,} elements")
        return _Match(array.requests, True, spans, names_element=True)

    def _address(self, term: str) -> _Match | None:
        if not re.fullmatch(r"0x[0-9a-f]{1,16}", term, re.IGNORECASE):
            return None
        line = int(term, 16) // self._line_bytes * self._line_bytes
        addressed = matching(self._program, IS_GLOBAL & (pl.col("size") > 0))
        return _Match(addressed, spans=[(line, min(line + self._line_bytes - 1, _LAST_ADDRESS))])

    def _requests(self, column: str, ids: list[int]) -> Array:
        return np.isin(self._program.requests[column].to_numpy(), ids)

    def _no_match(self, term: str) -> TracekitError:
        kind, _ = _split_kind(term)
        known = list(self._known(kind))
        hint = nearest(term, known) if known else f"It names no {kind + 's' if kind else 'sites or symbols'}."
        return TracekitError(f"'{term}' matches nothing in this trace. {hint}")

    def _known(self, kind: str) -> Iterator[str]:
        sites, symbols = self._program.sites[1:], self._program.symbols[1:]
        if kind == "kernel":
            return (f"kernel:{name}" for name in sites["kernel"].drop_nulls())
        if kind == "caller":
            frames = chain(sites["function"].drop_nulls(), *sites["callers"].drop_nulls())
            return (f"caller:{frame.partition(' (')[0]}" for frame in frames)
        return chain(symbols["name"], symbols["region"].drop_nulls(), sites["name"])

    @cached_property
    def _sites(self) -> list[set[str]]:
        return _spelled(names.site_spellings, *self._program.sites.select("name", "file", "line", "pc").iter_rows())

    @cached_property
    def _symbols(self) -> list[set[str]]:
        return _spelled(names.symbol_spellings, *self._program.symbols.select("name", "region").iter_rows())

    @cached_property
    def _kernels(self) -> list[set[str]]:
        kernels = self._program.sites["kernel"]
        if (launched := self._program.launches["kernel"].unique()).len() == 1:
            kernels = kernels.fill_null(launched[0])
        return list(map(names.function_spellings, kernels))

    @cached_property
    def _functions(self) -> list[set[str]]:
        rows = self._program.sites.select("function", "kernel").iter_rows()
        return [names.function_spellings(function) | names.function_spellings(kernel) for function, kernel in rows]

    @cached_property
    def _callers(self) -> list[set[str]]:
        rows = self._program.sites.select("function", "callers").iter_rows()
        return [
            names.function_spellings(function).union(*map(names.caller_spellings, frames or ()))
            for function, frames in rows
        ]


@lru_cache(maxsize=4)
def _spelled(spellings: Callable[..., set[str]], *rows: tuple[object, ...]) -> list[set[str]]:
    """A repair has a term for each of dozens of sites, and each is looked up among all of them."""
    return [spellings(*row) for row in rows]


def _split_kind(term: str) -> tuple[str, str]:
    match = re.fullmatch(r"(kernel|caller)\s*:(?!:|\s*\d+$)(.*)", term, re.IGNORECASE | re.DOTALL)
    return (match[1].lower(), match[2].strip()) if match else ("", term)
