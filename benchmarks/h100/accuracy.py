"""`python -m benchmarks.h100.accuracy [SET...] [--plot FILE.svg]` prints the model beside an H100, as Markdown."""

from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context

import altair as alt

from benchmarks.h100.compare import Result, cases_of, compare, summary

SETS = {"reference": "reference", "held_out": "held out", "probes": "probes"}


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def print_case(result: Result) -> None:
    case, real, model = result
    dram = f"{real.dram_read_bytes / 1e6:.0f} / {model.dram_read_bytes / 1e6:.0f}" if real.dram_read_bytes > 1e7 else ""
    hits = f"{real.l1_hit_rate:.0%} / {model.l1_hit_rate:.0%}" if real.l1_hit_rate > 0.005 else ""
    print_row(f"`{case.name}`", f"{real.time_us:.1f}", f"{model.time_us:.1f}", f"{result.error:+.0%}", dram, hits)


def plot(results: Mapping[str, Sequence[Result]], path: str) -> None:
    points = [
        {"set": SETS[name], "time": result.hardware.time_us, "error": round(result.error, 3)}
        for name, rows in results.items()
        for result in rows
    ]
    alt.Chart(alt.InlineData(points), width=560, height=240).mark_point(filled=True, size=45).encode(
        alt.X("time:Q").scale(type="log", nice=False, padding=12).axis(grid=False).title("time on the H100 (µs)"),
        alt.Y("error:Q").scale(domain=[-0.5, 0.5]).axis(format="+.0%").title("the model's error"),
        alt.Color("set:N").title(None),
        alt.Shape("set:N").title(None),
    ).save(path)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}; by default the first two")
    parser.add_argument("--plot")
    arguments = parser.parse_args()
    results: dict[str, list[Result]] = {name: [] for name in arguments.sets or ("reference", "held_out")}
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for name, rows in results.items():
            print_head(SETS[name], "H100 µs", "model µs", "error", "DRAM MB read, H100 / model", "L1 hits")
            for result in pool.map(compare, repeat(name), cases_of(name).values()):
                print_case(result)
                rows.append(result)
    summaries = [summary(rows) for rows in results.values()]
    print_head("figure", *(SETS[name] for name in results))
    for figure in summaries[0]:
        print_row(figure, *(figures[figure] for figures in summaries))
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
