"""Kernels described once, so that the measured CUDA and the replayed trace cannot differ.

An address is a byte offset into a named buffer, in syntax that C and NumPy share (unsigned 64-bit):
t thread in block, b block, g global thread, G threads in the grid, i iteration, mix() a hash.
"""

from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20
FULL = (1056, 256)  # 8 blocks on each of 132 SMs: every block is resident
SCOPES = ("block", "device", "system")


@dataclass(frozen=True)
class Step:
    op: str  # load store atomic casloop fence barrier prefetch
    buffer: str = ""
    offset: str = ""
    size: int = 0
    order: str = "plain"
    scope: str = ""
    hint: str = ""  # bypass-l1, streaming, bypass
    only: str = ""  # predicate on the thread


@dataclass(frozen=True)
class Case:
    group: str
    variant: str
    grid: tuple[int, int]
    iterations: int
    steps: list[Step]

    @property
    def name(self) -> str:
        return f"{self.group}.{self.variant}"


BARRIER = Step("barrier")


def group(
    name: str,
    grid: tuple[int, int] | dict[str, tuple[int, int]],
    iterations: int | dict[str, int],
    variants: dict[str, list[Step]],
) -> list[Case]:
    """Variants of one kernel. The first is the baseline."""
    return [
        Case(
            name,
            variant,
            grid[variant] if isinstance(grid, dict) else grid,
            iterations[variant] if isinstance(iterations, dict) else iterations,
            steps,
        )
        for variant, steps in variants.items()
    ]


def grids(name: str, shapes: list[tuple[int, int]], iterations: int, steps: list[Step]) -> list[Case]:
    return [Case(name, f"{blocks}x{width}", (blocks, width), iterations, steps) for blocks, width in shapes]


def ld(buffer: str, offset: str, size: int = 4, **more: str) -> Step:
    return Step("load", buffer, offset, size, **more)


def st(buffer: str, offset: str, size: int = 4, **more: str) -> Step:
    return Step("store", buffer, offset, size, **more)


def add(offset: str, order: str = "relaxed", scope: str = "device", op: str = "atomic", only: str = "") -> Step:
    return Step(op, "A", offset, 4, order, scope, only=only)


def fence(order: str, scope: str, only: str = "") -> Step:
    return Step("fence", order=order, scope=scope, only=only)


def prefetch(distance: int, size: int = 16) -> Step:
    return Step("prefetch", "A", f"((i+{distance})*G+g)*{size}", size)


def copy(size: int, load: str = "", store: str = "", shift: int = 0) -> list[Step]:
    return [ld("A", f"(i*G+g)*{size}+{shift}", size, hint=load), st("B", f"(i*G+g)*{size}", size, hint=store)]


def unrolled(times: int, size: int = 16, hint: str = "bypass-l1") -> list[Step]:
    places = [f"((i*{times}+{k})*G+g)*{size}" for k in range(times)]
    return [ld("A", at, size, hint=hint) for at in places] + [st("B", at, size, hint=hint) for at in places]


def scattered(size: int, width: int = 4) -> str:
    return f"mix(i*G+g)%{size // width}*{width}"


def table(size: int, width: int = 4, hint: str = "") -> Step:
    return ld("T", scattered(size, width), width, hint=hint)


def reuse(period: int, store: str = "", load: str | None = None) -> list[Step]:
    steps = [ld("T", f"((i%{period})*G+g)*16", 16, hint="bypass-l1")]
    if load is not None:
        steps.append(ld("A", "(i*G+g)*16", 16, hint=load))
    return [*steps, st("B", "(i*G+g)*16", 16, hint=store)]


def team(size: int, **more: str) -> list[Step]:
    return [add(f"(g/{size}*{size}+i)*4", **more)]


def counters(stride: int, **more: str) -> list[Step]:
    return [add(f"b*{stride}", only="t%32==0", **more)]


def flag_then_table(order: str, scope: str, size: int) -> list[Step]:
    return [ld("F", "b*128", order=order, scope=scope, only="t==0"), table(size)]
