"""Whole programs, as people write them. A case is `GROUP.VARIANT`, and a variant `bad_*` is broken on purpose."""

import csv
import subprocess
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = ("unseen", "seen")  # the model was developed with the second in view
SETS = (*PROGRAMS, "probes")
FRAMEWORKS = HERE / "seen" / "frameworks.py"
OPTIONS = ("-O3", "-std=c++17", "-arch=sm_90a", "-lineinfo")


def _line_of(source: str, text: str) -> str:
    [number] = (at for at, line in enumerate((HERE / "seen" / source).read_text().splitlines(), 1) if text in line)
    return f"{source}:{number}"


def _each(groups: str, variant: str, policy: str) -> dict[str, str]:
    return {f"{group}.{variant}": policy for group in groups.split()}


_FENCE, _POST = (_line_of("patterns.cu", text) for text in ("atomic_thread_fence", "at += post"))
# What turns the first case of a group into this one.
POLICIES = {
    **_each("whist_f32 whist_f64 scatter_f32 scatter_f64 scatter_max one_counter", "native", "native-atomics"),
    **_each("lastblock lastblock_all lock lock_classic handover ring ticket_lock", "device", "scope=device"),
    **_each("stream_small stream_big chain", "stcs", "nt-stores"),
    **_each("stream_small stream_big", "ldcs", "nt-loads@buffer1"),
    **_each("stream_small stream_big", "both", "nt-stores+nt-loads@buffer1"),
    **_each("lastblock lock handover", "bad_block", "scope=block"),
    **_each("lock handover", "bad_relaxed", "scope=device+order=relaxed"),
    **_each("lastblock lock_classic", "bad_none", "drop-fences"),
    **_each("search convolution", "bypass_l1", "bypass-l1"),
    "sparse_entries.native": "native-atomics",
    "lastblock.acq_rel": "drop-fences+order=acq_rel",
    "chain.ldcs": "nt-loads",
    "stencil.none": "no-prefetch",
    "poll.post_block": f"scope=block@{_FENCE},caller:{_POST}",
    "tstream.store_cs": "nt-stores",
    "tstream.evict_first": f"nt-stores+nt-loads@{_line_of('frameworks.py', 'eviction_policy=load_hint')}",
}


def group_of(case: str) -> str:
    return case.partition(".")[0]


def is_broken(case: str) -> bool:
    return ".bad_" in case


def is_traced(case: str) -> bool:
    """A broken case has no right time, and the probes of empty kernels have no trace."""
    return not (is_broken(case) or case.endswith("x0") or group_of(case) == "cleared")


def sources(name: str) -> list[Path]:
    return sorted((HERE / name).glob("*.cu"))


def built(source: Path, folder: Path, compiler: Sequence[str]) -> list[str]:
    """The command that runs it."""
    subprocess.run([*compiler, *OPTIONS, source, "-o", folder / source.stem], check=True)
    return [str(folder / source.stem)]


def listed(program: Sequence[str]) -> list[str]:
    return subprocess.run([*program, "list"], check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def measured(name: str, folder: Path = HERE) -> dict[str, dict[str, str]]:
    """By case. It is empty for a set that has not been measured."""
    if not (path := folder / f"{name}.csv").exists():
        return {}
    with path.open() as file:
        return {row["case"]: row for row in csv.DictReader(file)}
