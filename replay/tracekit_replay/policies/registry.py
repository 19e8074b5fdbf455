"""Every policy. This is light to import: a policy's own module loads only when it is applied."""

from dataclasses import dataclass

from tracekit_replay.policies.values import MEMORY_TYPES, ORDERS, SCOPES, Reader, fence_kind, one_of, pad_bytes


@dataclass(frozen=True)
class Entry:
    usage: str  # the name, then `=VALUE` if it needs one or `[=VALUE]` if it may have one
    function: str  # under tracekit_replay.policies
    description: str
    read_value: Reader | None = None

    @property
    def name(self) -> str:
        return self.usage.partition("=")[0].removesuffix("[")

    @property
    def needs_value(self) -> bool:
        return self.read_value is not None and not self.usage.endswith("]")


_ENTRIES = (
    Entry("nt-stores", "hints.nt_stores", "add the streaming hint to stores"),
    Entry("nt-loads", "hints.nt_loads", "add the streaming hint to loads"),
    Entry("bypass-stores", "hints.bypass_stores", "write through the caches, in place of other hints"),
    Entry("bypass-loads", "hints.bypass_loads", "load past the caches, in place of other hints"),
    Entry("bypass-l1", "hints.bypass_l1", "load and store past L1, in place of other hints"),
    Entry("cached", "hints.cached", "drop the hints"),
    Entry("no-prefetch", "hints.no_prefetch", "drop prefetches"),
    Entry("memory=TYPE", "memory.memory", "make a region cached, fine or uncached", one_of(MEMORY_TYPES)),
    Entry("scope=SCOPE", "orders.scope", "block, device or system, on atomics and fences", one_of(SCOPES)),
    Entry("order=ORDER", "orders.order", "relaxed, acquire, release, acq_rel or seq_cst", one_of(ORDERS)),
    Entry("as-requested", "orders.as_requested", "use the order and scope that the source asked for"),
    Entry("drop-fences", "fences.drop_fences", "remove fences"),
    Entry("cheap-fence", "fences.cheap_fence", "replace a fence by draining at the barrier before it"),
    Entry("fence-before=ORDER:SCOPE", "fences.fence_before", "insert a fence; `store` is x86's sfence", fence_kind),
    Entry("fence-after=ORDER:SCOPE", "fences.fence_after", "insert a fence; `store` is x86's sfence", fence_kind),
    Entry("fence-before-signal", "handover.fence_before_signal", "put a release fence ahead of the flag"),
    Entry("release-after-barrier", "handover.release_after_barrier", "a barrier, then a release on the flag"),
    Entry("acquire-after-wait", "handover.acquire_after_wait", "acquire once the wait ends"),
    Entry("native-atomics", "atomics.native_atomics", "turn CAS loops into one atomic"),
    Entry("cas-atomics", "atomics.cas_atomics", "turn atomics into CAS loops that load once"),
    Entry("pad[=BYTES]", "layout.pad.pad", "round elements or fields up to BYTES, or to a line", pad_bytes),
    Entry("split-fields", "layout.split_fields.split_fields", "group fields by who writes them"),
    Entry("privatize", "layout.privatize.privatize", "a copy per thread, and readers read them all"),
)

POLICIES = {entry.name: entry for entry in _ENTRIES}
