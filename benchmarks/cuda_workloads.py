"""PyTorch work that is harder to record than the fixtures: library kernels, reductions, a sort and a graph.

On a machine with a GPU, run it alone and then under `python3 tracekit/recorders/cuda`, and compare the times.
"""

import time

import torch


def timed(name, work, expected):
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = work().cpu()
    right = torch.allclose(result.float(), expected.float(), rtol=0.02, atol=0.2)
    print(f"{name:12} {1e3 * (time.perf_counter() - start):8.2f} ms  {'right' if right else 'WRONG'}")


torch.manual_seed(0)
matrix, vector = torch.randn(256, 256), torch.randn(1 << 18)
half, single, long = matrix.half().cuda(), matrix.cuda(), vector.cuda()
timed("matmul half", lambda: half @ half, matrix @ matrix)
timed("matmul", lambda: single @ single, matrix @ matrix)
timed("softmax", lambda: single.softmax(1), matrix.softmax(1))
timed("sum", long.sum, vector.sum())
timed("cumsum", lambda: long.cumsum(0), vector.cumsum(0))
timed("sort", lambda: long.sort().values, vector.sort().values)
(long * 2 + 1).relu()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    replayed = (long * 2 + 1).relu()
timed("graph", lambda: graph.replay() or replayed, (vector * 2 + 1).relu())
