import pytest

from tracekit.lifting.sass.pipelines import slow_work_of


@pytest.mark.parametrize(
    ("opcode", "work"),
    [
        ("MUFU.SIN", (1, 0)),
        ("F2I.FTZ.U32.TRUNC.NTZ", (1, 0)),
        ("I2FP.F32.S32", (0, 0)),
        ("FFMA", (0, 0)),
        ("HMMA.16816.F32", (0, 1)),
        ("HMMA.1688.F32.TF32", (0, 1)),
        ("IMMA.16832.S8.S8", (0, 1)),
        ("DMMA.8x8x4", (0, 2)),
        ("HGMMA.64x256x16.F32.BF16", (0, 32)),
    ],
)
def test_an_instruction_asks_for_special_functions_or_tiles(opcode, work):
    assert slow_work_of([opcode]) == work


def test_pipelines_work_side_by_side():
    assert slow_work_of(["SHFL.BFLY"] * 6 + ["MUFU.EX2"] * 2 + ["LOP3.LUT", "DFMA"] * 8) == (3, 0)
