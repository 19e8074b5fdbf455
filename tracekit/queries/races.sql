-- Two sites left unordered, with the threads and the address of the first instance.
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
FROM replayed_races
GROUP BY ALL
