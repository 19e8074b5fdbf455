import numpy as np

from tests.timing.gpu.paper import Script
from tests.timing.gpu.test_properties import by_instruction
from tracekit_replay.passes import line_uses
from tracekit_schemas.vocabulary import Op


def test_past_the_bound_the_later_warps_count_as_one_and_nothing_is_lost(monkeypatch):
    script, warps = Script(100), np.random.default_rng(0).permutation(np.arange(300) % 100)
    script.do(warps, Op.ATOMIC, 128, lanes=5, stride=0)
    program = by_instruction(script.program(), 7)
    assert line_uses.line_uses(program, [128], 128)["stream", "writes"].rows() == [(warp, 15) for warp in range(100)]
    monkeypatch.setattr(line_uses, "MOST_USES", 8)
    bounded = line_uses.line_uses(program, [128], 128)["stream", "writes"].rows()
    told = len(bounded) - 1
    assert 4 <= told < 16
    assert bounded == [*((warp, 15) for warp in range(told)), (None, 15 * (100 - told))]
