"""The files of a dump, which is a folder.

capture.jsonl    a line for each thing that happened on the host: start, allocate, free, function, launch, end...
records.bin      what warps did, as `Record` in native/drain.h; it may be compressed
module-N.sass    nvdisasm's listing of the functions that ran
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracekit_schemas.errors import TracekitError

FORMAT, VERSION = "tracekit-cuda", 1
LOG, RECORDS = "capture.jsonl", "records.bin"

GLOBAL, SHARED, LOCAL, PREFETCH, BARRIER, WARP_BARRIER, EXIT = range(7)
RECORD_FIELDS = [
    ("pc", "<u8"),
    ("block", "<u8"),
    ("addr", "<u8"),  # a barrier's number
    ("stride", "<i8"),
    ("launch", "<u4"),
    ("mask", "<u4"),
    ("size", "<u4"),  # a barrier's threads; at an exit, the block's shared bytes
    ("warp", "<u2"),
    ("kind", "u1"),
    ("continues", "u1"),
]


def read_log(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each entry, with its line number."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                entry = json.loads(line)
            except ValueError:
                entry = None
            if not isinstance(entry, dict) or "event" not in entry:
                raise TracekitError(f"{path}:{number}: this line is cut off or damaged")
            yield number, entry
