"""`cpu_engine.py TRACE` prints the least CPU seconds that the CPU engine takes over a trace that is held in memory.

`cpu_replay.py` runs it with this source and with the first release's, where the modules have other names.
"""

import gc
import sys
import time
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from timeit import repeat

from tracekit.store.reader import read_program

if __name__ == "__main__":
    names = (
        ("timing.cpu.engine", "machines.machine") if find_spec("tracekit_replay.timing") else ("cpu.engine", "machine")
    )
    engine, machines = (import_module(f"tracekit_replay.{name}") for name in names)
    gc.disable()
    program, machine = read_program(sys.argv[1]), machines.load_machine("zen3")
    program = replace(program, batches=list(program.batches()).__iter__)
    times = repeat(lambda: engine.simulate_cpu(program, machine, "clock"), timer=time.process_time, repeat=6, number=1)
    print(min(times))
