"""Microbenchmarks that each isolate a mechanism. The values in h100.toml name the groups that they were set from."""

from benchmarks.h100.language import (
    BARRIER,
    FULL,
    KIB,
    MIB,
    SCOPES,
    add,
    copy,
    counters,
    fence,
    flag_then_table,
    grids,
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

_WARP, _PER_SM = (1, 32), (132, 256)
_FEW = [(1, 1024), (16, 1024), (132, 1024), (264, 1024)]  # is a limit that of an SM, or of the whole device?
_LOADS = [(132, 32), (132, 128), (132, 256), (132, 512), (132, 1024), (264, 1024)]
_CROWDS = [(1, 32), (1, 256), (1, 1024), (16, 32), (16, 1024), (132, 32), (132, 128), (132, 1024), FULL]
_CG = "bypass-l1"
_FRESH = str(900 * MIB)  # a float that other cases have counted up to 2**24 no longer changes, so every CAS succeeds
_WORD, _QUAD = "(i*G+g)*4", "(i*G+g)*16"

_LATENCY = [
    *grids("empty", [_WARP, _PER_SM, FULL, (8448, 256), (33792, 64)], 0, []),
    *group(
        "one-warp",
        _WARP,
        512,
        {
            "l1": [ld("A", "(i%4*32+g)*4")],
            "l1-spread": [ld("A", "(i%4+g*33)*4")],
            "l1-hashed-line": [ld("A", "(mix(i)%32*32+g)*4")],
            "l1-gather": [table(4 * KIB)],
            "l2": [ld("A", "(i%16*1056+g)*4", hint=_CG)],
            "l2-16B": [ld("A", "(i%16*288+g)*16", 16, hint=_CG)],
            "l2-gather": [table(64 * KIB, hint=_CG)],
            "dram": [ld("A", _WORD)],
            "dram-16B": [ld("A", _QUAD, 16)],
            "dram-gather": [table(256 * MIB)],
            "dram-4-loads": unrolled(4)[:4],
            "dram-4-buffers": [ld(name, _WORD) for name in "ABTF"],
            "copy": copy(4),
            "store-16B": [st("B", _QUAD, 16)],
            "8-stores": unrolled(8, 4)[8:],
            "8-stores-16B": unrolled(8)[8:],
            "store-stride": [st("B", "(i*G+g)*128")],
            "add": [add("g*4")],
            "returning-add": [add("(i%16*1056+g)*4", "acquire", "block")],
            "returning-team": [add("i%16*4224", "acquire", "block")],
            "cas": [add("(i%16*1056+g)*4", op="casloop")],
            "cas-team": [add("i%16*4224", op="casloop")],
            "barrier": [ld("A", "(i%4*32+g)*4"), BARRIER],
        },
    ),
    *grids("own-line", [(132, 32), (132, 1024)], 256, [ld("F", "b*128+i%2*4", hint=_CG)]),
]

_THROUGHPUT = [
    *grids("l1-4B", _FEW[2:], 128, [ld("A", "(i%4*1024+t)*4")]),
    *grids("l1-16B", _FEW[3:], 128, [ld("A", "(i%4*1024+t)*16", 16)]),
    *grids("l1-gather", _FEW[:1], 256, [table(32 * KIB)]),
    *grids("l1-gather-16B", _FEW[:1], 256, [table(32 * KIB, 16)]),
    *grids("l1-stride", _FEW[:1], 256, [ld("A", "(i%2*256+t%256)*128")]),
    *grids("l2-read", _FEW, 48, [ld("A", "(i%2*G+g)*16", 16, hint=_CG)]),
    *grids("l2-gather", [*_FEW, (66, 1024)], 24, [table(MIB, hint=_CG)]),
    *grids("l2-write", _FEW, 48, [st("B", "(i%2*G+g)*16", 16)]),
    *grids("l2-write-4B", _FEW[::3], 96, [st("B", "(i%2*G+g)*4")]),
    *grids("l2-scatter", _FEW, 16, [st("B", scattered(MIB))]),
    *group(
        "hot-table",
        (132, 1024),
        16,
        {f"{n}B": [table(n, hint=_CG)] for n in (128, 512, 2048, 4096, 8192, 16384, 32768, 131072)},
    ),
    *group("hot-store", (132, 1024), 8, {f"{n}B": [st("B", scattered(n))] for n in (128, 4096, 65536, 262144)}),
]

_CAPACITY = [
    *group("l1-size", (132, 1024), 24, {f"{n}KiB": [table(n * KIB)] for n in (96, 160, 208, 256, 384, 640)}),
    *group(
        "l1-streaming",
        (132, 1024),
        24,
        {
            "table": [table(64 * KIB, hint="streaming")],
            **{h or "default": [table(128 * KIB), ld("A", _QUAD, 16, hint=h)] for h in ("", "streaming", _CG)},
        },
    ),
    *grids("l1-after-store", [_PER_SM], 64, [st("B", _WORD), ld("B", "(i*G+(g^1))*4")]),
    *group("l2-size", FULL, 16, {f"{n}MiB": [table(n * MIB)] for n in (4, 20, 24, 28, 32, 48, 64, 128, 1024)}),
    *group("l2-loop", FULL, 32, {f"{n}x4MB": reuse(n)[:1] for n in (4, 5, 6, 7, 8, 10, 12)}),
    *group(
        "l2-loop-and-fill",
        FULL,
        32,
        {f"{n}x4MB{h and '-'}{h}": reuse(n, h) for n in (2, 3, 5, 6) for h in ("", "streaming")},
    ),
    *group(
        "l2-loop-and-read",
        FULL,
        32,
        {f"{n}x4MB{h and '-'}{h}": reuse(n, load=h)[:2] for n in (2, 4, 5) for h in ("", "streaming")},
    ),
    *group("l2-rewrite", FULL, 32, {f"{n}x4MB": [st("B", f"(i%{n}*G+g)*16", 16)] for n in (4, 5, 6, 8)}),
]

_DRAM = [
    *grids("read-4B", _LOADS[2:], 96, [ld("A", _WORD)]),
    *grids("read-16B", _LOADS, 64, [ld("A", _QUAD, 16)]),
    *grids("copy-4B", _LOADS[2:], 128, copy(4)),
    *grids("copy-16B", [*_LOADS[1:5], (16, 1024), (66, 1024)], 96, copy(16)),
    *grids("copy-unrolled", [(1, 256), (1, 1024), (132, 32), (132, 128)], 64, unrolled(4)),
    *grids("copy-prefetched", [_WARP, (132, 128), _PER_SM, (132, 1024), FULL], 64, [prefetch(2), *copy(16)]),
    *grids("fill-16B", [(132, 32), (32, 1024)], 256, [st("B", _QUAD, 16)]),
    *grids("many-blocks", [(33792, 256)], 1, copy(16)),
    *group(
        "mixes",
        FULL,
        24,
        {
            "update": [ld("A", _QUAD, 16), st("A", _QUAD, 16)],
            "3-reads": [*(ld(name, _QUAD, 16) for name in "ATF"), st("B", _QUAD, 16)],
            "shifted": copy(4, shift=4),
            "own-chunk": [ld("A", "(g*24+i)*4")],
            "own-chunk-store": [st("B", "(g*24+i)*4")],
        },
    ),
    *group("far-reads", FULL, 6, {f"{s}B": [ld("A", f"(i*G+g)*{s}")] for s in (96, 256, 512)}),
    *group(
        "far-writes",
        FULL,
        8,
        {
            **{f"{s}B": [st("B", f"(i*G+g)*{s}")] for s in (8, 16, 64, 256)},
            **{f"random-{n}MiB": [st("B", scattered(n * MIB))] for n in (16, 64, 512)},
        },
    ),
    *grids("dram-gather", [(132, 32), _PER_SM], 48, [table(256 * MIB)]),
]

_ATOMICS = [
    *grids("add-scatter", _FEW, 8, [add(scattered(MIB))]),
    *grids("add-coalesced", _FEW, 32, [add("g*4")]),
    *grids("add-team", _FEW, 16, team(32)),
    *grids("add-one-lane", _FEW, 64, [add("(g+i*32)*4", only="t%32==0")]),
    *grids("cas-team", [(1, 1024), (16, 1024), (132, 32), _PER_SM], 4, team(32, op="casloop")),
    *group("team-size", FULL, 16, {f"{op}{n}": team(n, op=op) for op in ("atomic", "casloop") for n in (1, 2, 4, 16)}),
    *group(
        "team-order",
        (528, 256),
        16,
        {
            f"{o}-{s}": team(32, order=o, scope=s)
            for o, s in (
                ("acquire", "block"),
                ("acquire", "device"),
                ("release", "device"),
                ("seq_cst", "block"),
                ("seq_cst", "device"),
            )
        },
    ),
    *group("cas-order", _PER_SM, 4, {s: team(32, op="casloop", order="seq_cst", scope=s) for s in SCOPES}),
    *group(
        "counters",
        FULL,
        64,
        {f"stride{s}": counters(s) for s in (0, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)},
    ),
    *group("few-counters", (132, 1024), 64, {f"stride{s}": counters(s) for s in (0, 4, 16, 32, 128, 256, 1024)}),
    *group(
        "one-line",
        (132, 1024),
        16,
        {
            **{f"{n}words": [add(f"b%{n}*4", only="t%32==0")] for n in (2, 8, 32)},
            **{f"{n}sectors": [add(f"b%{n}*32", only="t%32==0")] for n in (2, 4)},
            "whole": [add("t%32*4")],
            "returning": counters(0, order="acquire", scope="block"),
        },
    ),
    *group(
        "bins",
        (132, 1024),
        4,
        {
            f"{n}": [add(scattered(4 * n))]
            for n in (1, 8, 32, 64, 128, 256, 512, 1024, 2048, 4096, 16384, 65536, 1 << 24)
        },
    ),
    *grids("cas-counters", [(1, 256), (132, 256), FULL], 16, [add(f"{_FRESH}+b*128", op="casloop", only="t%32==0")]),
    *group(
        "one-lane-bins", FULL, 32, {f"{n}": [add(scattered(4 * n), only="t%32==0")] for n in (128, 1024, 2048, 8192)}
    ),
    *group("warp-counters", FULL, 32, {f"stride{s}": [add(f"g/32*{s}", only="t%32==0")] for s in (4, 32)}),
    *grids("packed-counters", [(264, 256), (528, 256), (1056, 32), (1056, 128), (2112, 128)], 128, counters(4)),
    *grids("cas-one-word", [(16, 32), (132, 32)], 16, [add(_FRESH, op="casloop", only="t%32==0")]),
    *group("cas-bins", _PER_SM, 8, {f"{n}": [add(scattered(4 * n), op="casloop")] for n in (4096, 65536, 1 << 20)}),
]

_FENCES = [
    *group("bare-fence", _WARP, 256, {f"{o}-{s}": [fence(o, s)] for o in ("acq_rel", "seq_cst") for s in SCOPES}),
    *grids("device-fence", _CROWDS, 32, [st("B", _WORD), fence("acq_rel", "device")]),
    *grids("system-fence", _CROWDS, 32, [st("B", _WORD), fence("acq_rel", "system")]),
    *grids("block-fence", [(1, 1024), FULL], 64, [st("B", _WORD), fence("acq_rel", "block")]),
    *grids("bare-device-fence", [(1, 1024), FULL], 32, [fence("seq_cst", "device")]),
    *grids("bare-system-fence", [(1, 1024), (132, 32), FULL], 32, [fence("seq_cst", "system")]),
    *grids(
        "copy-and-system-fence",
        [(16, 1024), (132, 32), (132, 128), _PER_SM, (528, 256)],
        32,
        [*copy(16), fence("acq_rel", "system")],
    ),
    *grids(
        "add-and-system-fence",
        [(16, 1024), (132, 64), _PER_SM, (528, 256)],
        16,
        team(32, order="seq_cst", scope="system"),
    ),
    *grids("copy-and-fence", [_WARP, _PER_SM], 64, [*copy(16), fence("acq_rel", "device")]),
    *group(
        "block-signal",
        FULL,
        32,
        {
            "barrier": [*copy(16), BARRIER],
            **{s: [*copy(16), BARRIER, st("F", "b*128", order="release", scope=s, only="t==0")] for s in SCOPES[1:]},
        },
    ),
    *group(
        "acquire",
        _PER_SM,
        128,
        {
            "none": [table(16 * KIB)],
            **{f"{n}KiB": flag_then_table("acquire", "device", n * KIB) for n in (2, 64)},
            "fence": [fence("acq_rel", "device", "t==0"), table(16 * KIB)],
        },
    ),
    *grids("acquire-crowd", [_WARP, (1, 256), FULL], 64, flag_then_table("acquire", "device", 16 * KIB)),
]

CASES = [*_LATENCY, *_THROUGHPUT, *_CAPACITY, *_DRAM, *_ATOMICS, *_FENCES]
