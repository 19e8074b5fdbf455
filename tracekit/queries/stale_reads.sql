-- A write at `site` that a read at `other_site` may not see on this machine.
SELECT
    site,
    other_site,
    coalesce(symbol, other_symbol) AS symbol,
    first(reason ORDER BY request, other_request) AS reason,
    missing,
    sum(accesses)::BIGINT AS accesses,
    bool_or(added) AS added,
    op,
    other_op,
    launch,
    other_launch,
    first(thread + lane ORDER BY request, other_request) AS thread,
    first(other_thread + other_lane ORDER BY request, other_request) AS other_thread,
    first(addr ORDER BY request, other_request) AS addr,
    policy,
    machine
FROM replayed_stale_reads
GROUP BY ALL
