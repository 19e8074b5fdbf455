-- Two sites meeting on a line. A request's time for sharing is divided among its meetings by their hits.
WITH meetings AS (
    SELECT *, hits / sum(hits) OVER (PARTITION BY policy, machine, request, is_false) AS part
    FROM replayed_sharing
),
delays AS (
    SELECT policy, machine, request, cause = 'false_sharing' AS is_false, sum(time_ns) AS time_ns
    FROM _costs
    WHERE cause IN ('false_sharing', 'true_sharing')
    GROUP BY ALL
)
SELECT
    line,
    "offset",
    site,
    symbol,
    other_site,
    other_symbol,
    sum(hits)::BIGINT AS hits,
    coalesce(sum(part * time_ns), 0) AS time_ns,
    other_offset,
    element,
    other_element,
    region,
    other_region,
    policy,
    machine,
    is_false
FROM meetings
LEFT JOIN delays USING (policy, machine, request, is_false)
GROUP BY ALL
