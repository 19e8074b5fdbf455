"""The GPU engine: warps on compute units, over scoped caches. `engine.simulate_gpu` is the way in.

An instruction is coalesced into lines, and each line makes a trip: L1, an L2 slice, perhaps a link, a memory-side cache
and DRAM. A trip takes the latency of the level that serves it, plus its wait in the longest queue on the way.
"""
