"""Races and stale reads."""

from collections.abc import Iterator

from tracekit.analysis.findings.finding import MOST_OF_A_KIND, Evidence, Finding, of_data, place
from tracekit.wording import counted, sentence


def hazards(evidence: Evidence) -> Iterator[Finding]:
    for view, kind, title in (("races", "race", "Race"), ("stale_reads", "stale_read", "Stale read")):
        for pair in evidence.rows(f"""
            SELECT site, other_site, op, other_op, symbol, first(reason ORDER BY accesses DESC, reason) AS reason,
                sum(accesses)::BIGINT AS accesses
            {evidence.view(view)} GROUP BY ALL ORDER BY accesses DESC, site, other_site, symbol LIMIT {MOST_OF_A_KIND}
        """):
            yield evidence.finding(
                None,
                kind=kind,
                title=f"{title}{of_data('on', [pair['symbol']])}: the {pair['op']} at {place(pair['site'])} "
                f"and the {pair['other_op']} at {place(pair['other_site'])}",
                why=f"{sentence(pair['reason'])} This affects {counted(pair['accesses'], 'access', 'accesses')}.",
                advice="`tracekit advise` looks for the cheapest repair.",
                sql=evidence.view(view, site=pair["site"], other_site=pair["other_site"]),
                **{name: pair[name] for name in ("site", "other_site", "symbol")},
            )
