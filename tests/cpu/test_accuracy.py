"""The model's speed-ups against those that real programs showed on a Zen 3."""

import pytest

from benchmarks.cpu_accuracy import agrees, read_measured, speedups

# docs/cpu-model.md lists these.
KNOWN_MISSES = {
    ("adjacent_counters", "far"),
    ("adjacent_counters_and_work", "far"),
    ("adjacent_stores", "far"),
    ("shared_cas_loop_in_pairs", "near"),
}


@pytest.mark.parametrize("case", sorted(read_measured().keys() - KNOWN_MISSES), ids="-".join)
def test_the_direction_is_right_and_the_ratio_within_a_factor_of_two(case):
    assert agrees(*speedups(*case))
