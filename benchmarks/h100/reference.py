"""The 58 kernels that the accuracy targets name. Their figures were in view while the model was built."""

from benchmarks.h100.language import (
    FULL,
    KIB,
    MIB,
    SCOPES,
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

_UNROLLS = (1, 2, 4, 8)
_TABLES = {"32KiB": 32 * KIB, "1MiB": MIB, "16MiB": 16 * MIB, "40MiB": 40 * MIB, "512MiB": 512 * MIB}

CASES = [
    *group(
        "copy",
        FULL,
        {"16B": 32, "4B": 128, "streaming": 32, "write-through": 32, "bypass-l1": 32},
        {
            "16B": copy(16),
            "4B": copy(4),
            "streaming": copy(16, "streaming", "streaming"),
            "write-through": copy(16, store="bypass"),
            "bypass-l1": copy(16, "bypass-l1", "bypass-l1"),
        },
    ),
    *group("fill", FULL, 48, {h or "default": [st("B", "(i*G+g)*16", 16, hint=h)] for h in ("", "streaming")}),
    *group("read-stride", FULL, 24, {f"{s}B": [ld("A", f"(i*G+g)*{s}")] for s in (4, 8, 32, 64, 128)}),
    *group("write-stride", FULL, 16, {f"{s}B": [st("B", f"(i*G+g)*{s}")] for s in (4, 32, 128)}),
    *group("gather", FULL, 24, {name: [table(size)] for name, size in _TABLES.items()}),
    *group("l1-reuse", FULL, 48, {h or "default": [table(64 * KIB, hint=h)] for h in ("", "bypass-l1")}),
    *group("l2-pollution", FULL, 48, {"default": reuse(4), "streaming": reuse(4, "streaming")}),
    *group(
        "warp-put", (1, 32), {f"unroll{u}": 2048 // u for u in _UNROLLS}, {f"unroll{u}": unrolled(u) for u in _UNROLLS}
    ),
    *group(
        "prefetch", (132, 32), 512, {"none": copy(16), **{f"distance{d}": [prefetch(d), *copy(16)] for d in (1, 4)}}
    ),
    *group(
        "team-atomics",
        FULL,
        32,
        {
            "native": team(32, scope="block"),
            "native-system": team(32, scope="system"),
            "native-seq_cst-system": team(32, order="seq_cst", scope="system"),
            "cas": team(32, op="casloop", scope="block"),
            "cas-seq_cst-system": team(32, op="casloop", order="seq_cst", scope="system"),
        },
    ),
    *group("block-counters", FULL, 256, {f"stride{s}": counters(s) for s in (0, 4, 32, 128, 1024)}),
    *group("histogram", FULL, 16, {f"{n}bins": [add(scattered(4 * n))] for n in (256, 65536, 4194304)}),
    *group(
        "store-fence",
        FULL,
        32,
        {"none": copy(16), **{f"{o}-{s}": [*copy(16), fence(o, s)] for o in ("acq_rel", "seq_cst") for s in SCOPES}},
    ),
    *group(
        "fence-latency",
        (1, 32),
        512,
        {"none": [st("B", "(i*G+g)*4")], **{s: [st("B", "(i*G+g)*4"), fence("acq_rel", s)] for s in SCOPES}},
    ),
    *group(
        "acquire-drops-l1",
        (132, 256),
        256,
        {
            f"{o}-{s}": flag_then_table(o, s, 16 * KIB)
            for o, s in (("relaxed", "device"), ("acquire", "block"), ("acquire", "device"))
        },
    ),
]
