"""Kernels that were fixed before they were measured. No value or mechanism of the model is set from them."""

from benchmarks.h100.language import (
    BARRIER,
    KIB,
    add,
    copy,
    counters,
    fence,
    flag_then_table,
    group,
    ld,
    prefetch,
    reuse,
    scattered,
    st,
    table,
    team,
    unrolled,
)

_TRIAD = [ld("A", "(i*G+g)*8", 8), ld("T", "(i*G+g)*8", 8)]

CASES = [
    *group(
        "triad", (792, 192), 80, {h or "default": [*_TRIAD, st("B", "(i*G+g)*8", 8, hint=h)] for h in ("", "streaming")}
    ),
    *group("shifted-copy", (528, 128), 120, {f"by{s}": copy(8, shift=s) for s in (0, 8)}),
    *group("wide-stride", (660, 256), 20, {f"{s}B": [ld("A", f"(i*G+g)*{s}", 8)] for s in (16, 48, 192)}),
    *group(
        "lookup",
        (528, 384),
        28,
        {f"{n}KiB": [table(n * KIB, 8), st("B", "(i*G+g)*4")] for n in (48, 3072, 36864, 204800)},
    ),
    *group(
        "table-and-stream",
        (924, 256),
        40,
        {"default": reuse(3, load=""), "streaming": reuse(3, "streaming", "streaming")},
    ),
    *group(
        "block-put",
        (6, 96),
        {f"unroll{u}": 600 // u for u in (1, 3, 6)},
        {f"unroll{u}": unrolled(u, 8) for u in (1, 3, 6)},
    ),
    *group("look-ahead", (200, 64), 300, {"none": copy(8), "distance3": [prefetch(3, 8), *copy(8)]}),
    *group(
        "small-teams",
        (600, 128),
        24,
        {"native": team(8), "cas": team(8, op="casloop"), "cas-seq_cst-device": team(8, op="casloop", order="seq_cst")},
    ),
    *group("tallies", (720, 128), 150, {f"stride{s}": counters(s) for s in (8, 64, 384)}),
    *group(
        "binned",
        (400, 256),
        20,
        {f"{n}bins": [ld("T", "(i*G+g)*4"), add(scattered(4 * n))] for n in (700, 20000, 1000000)},
    ),
    *group(
        "publish",
        (330, 128),
        60,
        {"none": copy(8), **{s: [*copy(8), BARRIER, fence("acq_rel", s, "t==0")] for s in ("device", "system")}},
    ),
    *group(
        "poll-and-read",
        (264, 96),
        200,
        {f"{o}-{s}": flag_then_table(o, s, 24 * KIB) for o, s in (("relaxed", "system"), ("acquire", "system"))},
    ),
]
