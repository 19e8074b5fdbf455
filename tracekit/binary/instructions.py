"""The few x86 instructions that matter here, from objdump's listing."""

import re
from pathlib import Path

from tracekit.binary.tools import run_tool

_CALL = re.compile(r"^ *[0-9a-f]+:\t(?:\w+ +)?call.*\n *([0-9a-f]+):", re.MULTILINE)
_TOUCHING = re.compile(
    r"^ *([0-9a-f]+):\t(?!.*(?:lea |nop))[^#<\n]*(?:\(|%[fg]s:|push|pop|call|ret|leave)", re.MULTILINE
)
_SYNCHRONISING = re.compile(r"^ *([0-9a-f]+):\t(?:lock |xchg.*\(|[ms]fence|v?movnt(?!dqa))", re.MULTILINE)


def return_addresses(program: Path) -> list[int]:
    """Of every call."""
    listing = _listing(program)
    addresses, position = [], 0
    while call := _CALL.search(listing, position):
        addresses.append(int(call[1], 16))
        position = listing.rindex("\n", 0, call.end())  # the next instruction may be a call too
    return addresses


def synchronising_instructions(program: Path) -> list[int]:
    """The addresses of locked instructions, fences and streaming stores."""
    return [int(address, 16) for address in _SYNCHRONISING.findall(_listing(program))]


def memory_instructions(program: Path) -> list[int]:
    """The sorted addresses of instructions that read or write data."""
    return sorted(int(address, 16) for address in _TOUCHING.findall(_listing(program)))


def _listing(program: Path) -> str:
    return run_tool("objdump", "--disassemble", "--no-show-raw-insn", program)
