"""The CUDA program that times a list of cases."""

from benchmarks.h100.language import Case, Step

_SCOPE = {"block": "cta", "device": "gpu", "system": "sys"}
_HINT = {"": "", "bypass-l1": ".cg", "streaming": ".cs", "bypass": ".wt"}

_HEAD = r"""
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>
typedef unsigned long long U;
#define OK(c) if (cudaError_t e = (c)) { printf("%s\n", cudaGetErrorString(e)); exit(1); }
#define EACH(i, n) for (U i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256)
__device__ inline unsigned mix(U v) {
  unsigned x = v;
  x *= 2654435761u; x ^= x >> 15; x *= 2246822519u; x ^= x >> 13;
  return x;
}
__global__ void init(float *p, U n) { EACH(i, n) p[i] = (mix(i) & 0xffff) / 64.f; }
// Leaves L2 clean and cold.
__global__ void evict(uint4 *p, U n) {
  unsigned s = 0;
  EACH(i, n) s ^= p[i].x;
  if (s == 0xdeadbeef) p[0].y = 1;
}
struct Case { void (*kernel)(char *, char *, char *, char *); int grid, block; };
"""

_MAIN = r"""
int main(int, char **argv) {
  int runs = atoi(argv[1]);
  char *p[5];
  for (auto &q : p) { OK(cudaMalloc(&q, 1ull << 30)); init<<<1056, 256>>>((float *)q, 1 << 28); }
  cudaEvent_t start, end;
  cudaEventCreate(&start); cudaEventCreate(&end);
  for (auto &c : cases) {
    std::vector<float> ms(runs);
    for (auto &m : ms) {
      evict<<<1056, 256>>>((uint4 *)p[4], 1 << 25);
      cudaEventRecord(start);
      c.kernel<<<c.grid, c.block>>>(p[0], p[1], p[2], p[3]);
      cudaEventRecord(end);
      OK(cudaEventSynchronize(end)); OK(cudaGetLastError());
      cudaEventElapsedTime(&m, start, end);
    }
    std::sort(ms.begin(), ms.end());
    printf("%.2f\n", ms[runs / 2] * 1e3);
  }
}
"""


def source(cases: list[Case]) -> str:
    kernels = "\n".join(_kernel(number, case) for number, case in enumerate(cases))
    listed = ",".join(f"{{case{number},{case.grid[0]},{case.grid[1]}}}" for number, case in enumerate(cases))
    return f"{_HEAD}{kernels}\nCase cases[] = {{{listed}}};{_MAIN}"


def _kernel(number: int, case: Case) -> str:
    blocks, width = case.grid
    loads = [n for n, step in enumerate(case.steps) if step.op == "load"]
    stores = [n for n, step in enumerate(case.steps) if step.op == "store"]
    feeds = {n: [loads[k]] if len(loads) == len(stores) else loads for k, n in enumerate(stores)}
    body = "".join(f"unsigned v{n}[4]={{}};" for n in loads)
    for n, step in enumerate(case.steps):
        body += f"\nif({step.only or 1}){{{_statement(step, n, feeds.get(n, []))}}}"
    if not stores:
        body += "".join(f"sum^=v{n}[0]^v{n}[1]^v{n}[2]^v{n}[3];" for n in loads)
    return f"""extern "C" __global__ void __launch_bounds__({width},{8 if blocks > 900 else 1})
case{number}(char*A,char*B,char*T,char*F){{
const U t=threadIdx.x,b=blockIdx.x,g=b*{width}+t,G={blocks * width};unsigned sum=0;
#pragma unroll 1
for(U i=0;i<{case.iterations};i++){{{body}}}
if(sum==0xdeadbeef)*F=1;}}"""


def _asm(text: str, outputs: str = "", inputs: str = "") -> str:
    return f'asm volatile("{text};" : {outputs} : {inputs} : "memory");'


def _statement(step: Step, n: int, loaded: list[int]) -> str:
    at = f'"l"({step.buffer}+({step.offset}))'
    words = step.size // 4
    semantics = "" if step.order == "plain" else f".{step.order}.{_SCOPE[step.scope]}"
    suffix = f"{semantics}.global{_HINT[step.hint]}{f'.v{words}' if words > 1 else ''}.u32"
    if step.op == "load":
        registers = ",".join(f"%{k}" for k in range(words))
        outputs = ",".join(f'"=r"(v{n}[{k}])' for k in range(words))
        return _asm(f"ld{suffix} {{{registers}}},[%{words}]", outputs, at)
    if step.op == "store":
        registers = ",".join(f"%{k + 1}" for k in range(words))
        values = ["(unsigned)g" + "".join(f"^v{m}[{k}]" for m in loaded) for k in range(words)]
        return _asm(f"st{suffix} [%0],{{{registers}}}", "", ",".join([at, *(f'"r"({value})' for value in values)]))
    if step.op == "prefetch":
        return _asm("prefetch.global.L2 [%0]", "", at)
    if step.op == "fence":
        return _asm(f"fence.{step.order.replace('seq_cst', 'sc')}.{_SCOPE[step.scope]}")
    return "__syncthreads();" if step.op == "barrier" else _atomic(step, at)


def _atomic(step: Step, at: str) -> str:
    scope = _SCOPE[step.scope]
    lead = _asm(f"fence.sc.{scope}") if step.order == "seq_cst" else ""
    order = "acquire" if step.order == "seq_cst" else step.order
    if step.op == "atomic" and order == "relaxed":
        return _asm(f"red.relaxed.{scope}.global.add.f32 [%0],0f3F800000", "", at)
    if step.op == "atomic":
        return "float r;" + lead + _asm(f"atom.{order}.{scope}.global.add.f32 %0,[%1],0f3F800000", '"=f"(r)', at)
    first = _asm(f"ld.relaxed.{scope}.global.u32 %0,[%1]", '"=r"(seen)', at)
    operands = f'{at},"r"(old),"r"(__float_as_uint(__uint_as_float(old)+1.f))'
    attempt = _asm(f"atom.{order}.{scope}.global.cas.b32 %0,[%1],%2,%3", '"=r"(seen)', operands)
    return f"unsigned old,seen;{first}do{{old=seen;{lead}{attempt}}}while(seen!=old);__syncwarp();"
