"""Runs as a table, with their caveats."""

from collections.abc import Sequence

from tracekit.cli.terminal import print_table, say
from tracekit.runs.run import BASELINE, Run
from tracekit.wording import counter_changes, duration, gain, verdict_words, visibility_words


def print_runs(runs: Sequence[Run]) -> None:
    for number, machine in enumerate(dict.fromkeys(run.machine for run in runs)):
        group = [run for run in runs if run.machine == machine]
        if number:
            say()
        say(f"On {machine} ({group[0].calibration} values)", bold=True)
        print_table(
            ("policy", "time", "speed-up", "bottleneck", "verdict", "visibility"),
            [
                (
                    run.policy,
                    duration(run.time_ns),
                    gain(run),
                    run.bottleneck,
                    verdict_words(run),
                    visibility_words(run),
                )
                for run in group
            ],
            right=("time", "speed-up"),
        )
        changes = [(run.policy, counter_changes(run, group[0])) for run in group if run.policy != BASELINE]
        if any(words for _, words in changes):
            say()
        for policy, words in changes:
            if words:
                say(f"{policy}: {'; '.join(words)}.", hang=2)
    print_caveats(runs)


def print_caveats(runs: Sequence[Run]) -> None:
    """Each once, with the policies that it belongs to unless the baseline has it too."""
    caveats = list(dict.fromkeys(caveat for run in runs for caveat in run.caveats))
    if caveats:
        say()
    for caveat in caveats:
        policies = list(dict.fromkeys(run.policy for run in runs if caveat in run.caveats))
        say(f"Note: {caveat}" if BASELINE in policies else f"Note ({', '.join(policies)}): {caveat}", hang=2)
