"""Describe a kernel's memory behaviour in Python, over NumPy arrays of thread indices.

The public API is the names in `__all__`. docs/kernels.md explains them, and tracekit/kernels/ has examples.
"""

from tracekit.emulator.definition import Kernel, kernel
from tracekit.emulator.host import Emulator
from tracekit.emulator.memory import Buffer, Place
from tracekit.emulator.threads import Threads

__all__ = ["Buffer", "Emulator", "Kernel", "Place", "Threads", "kernel"]
