"""Dinero's `din` format: a label and a hex address on each line."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tracekit.importers import addresses
from tracekit.importers.files import reading
from tracekit.importers.text import read_chunks, refuse_lines
from tracekit.store.writer import TraceWriter
from tracekit_schemas.vocabulary import Blind, Op, Severity

_SIGNATURE = re.compile(rb"\s*[0-4][ \t]+(0x)?[0-9a-fA-F]+\s")
_RECORD = r"^\s*(?<label>[0-4])\s+(?:0[xX])?(?<addr>[[:xdigit:]]{1,16})(?:\s|$)"
_READ, _WRITE, _FETCH = 0, 1, 2


def recognises(path: Path, head: bytes) -> bool:
    # Many unrelated files are two columns of numbers, so here the name has to agree.
    return ".din" in path.name.lower() and _SIGNATURE.match(head) is not None


def read(paths: Sequence[Path], writer: TraceWriter) -> None:
    threads, requests = addresses.Threads(writer), addresses.plain_requests(writer)
    pc = fetches = fetches_at_access = 0
    widths: set[int] = set()
    with reading(paths) as advance:
        for chunk in (chunk for path in paths for chunk in read_chunks(path, advance)):
            lines = chunk.lines().filter(pl.col("text").str.contains(r"^\s*[^#\s]"))
            lines = lines.with_columns(pl.col("text").str.extract_groups(_RECORD).struct.unnest())
            refuse_lines(chunk, lines.filter(pl.col("label").is_null()), "not a label from 0 to 4 and a hex address")
            digits = set(lines["addr"].str.len_bytes().unique())
            # Whole files often lack the last line end too.
            if chunk.unterminated and widths and not digits <= widths:
                raise chunk.error(0, "the last address seems to be cut off. Remove this line, or end it")
            widths |= digits
            label = lines["label"].cast(pl.UInt64).to_numpy()
            addr = lines.select(addresses.hexadecimal("addr")).to_series().to_numpy()
            accesses, is_fetch = label <= _WRITE, label == _FETCH
            # An access belongs to the latest fetch, and fetches without one are other work.
            pcs = np.insert(addr[is_fetch], 0, pc)
            fetched = np.cumsum(is_fetch)[accesses]
            work = np.maximum(np.diff(fetches + fetched, prepend=fetches_at_access) - 1, 0)
            op = np.where(label[accesses] == _READ, Op.LOAD, Op.STORE)
            request = requests(pcs[fetched], addresses.ASSUMED_SIZE << addresses.SIZE_SHIFT | op)
            threads.write(np.zeros(len(op), np.uint64), 0, request, addr[accesses], work)
            fetches_at_access = fetches + fetched[-1] if len(fetched) else fetches_at_access
            pc, fetches = pcs[-1], fetches + len(pcs) - 1
            writer.skip("escape and flush records (labels 3 and 4)", int((label > _FETCH).sum()), Severity.NOTICE)
    writer.skip("instruction fetches, which count as work and are not replayed in a cache", fetches)
    addresses.declare_unmarked(writer, "Dinero's format")
    writer.cannot_see(Blind.THREADS, addresses.NO_THREADS)
    writer.cannot_see(Blind.SIZES, addresses.NO_SIZES)
    if not fetches:
        writer.cannot_see(Blind.SITES, "The file has no instruction fetches, so accesses have no site.")
        writer.cannot_see(Blind.INSTRUCTIONS, "The file has no instruction fetches, so other work is not counted.")
