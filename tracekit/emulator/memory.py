"""Named buffers, and the places in them that instructions touch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from tracekit.emulator.grid import Lanes
from tracekit.emulator.mistakes import integers, whole
from tracekit_schemas.errors import TracekitError, unknown_name
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Memory, Space


class Field(NamedTuple):
    offset: int
    size: int


@dataclass(frozen=True)
class Allocation:
    name: str
    shape: tuple[int, ...]
    element: int  # bytes in use; `stride` adds the padding
    stride: int
    fields: Mapping[str, Field]
    bases: Mapping[int, int]  # by home device
    memory: Memory
    space: Space
    declared: str

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.stride


def lay_out(element: int | Mapping[str, int]) -> tuple[int, dict[str, Field]]:
    """An element's size and fields. As in a C struct, each is aligned to its size, up to 8."""
    if not isinstance(element, Mapping):
        return whole(element, "an element's size in bytes"), {}
    fields, end, widest = {}, 0, 1
    for name, given in element.items():
        size = whole(given, f"the size in bytes of field {name}")
        alignment = math.gcd(size, 8)
        fields[name] = Field(end + -end % alignment, size)
        end, widest = sum(fields[name]), max(widest, alignment)
    return whole(end + -end % widest, "an element's size in bytes"), fields


@dataclass(frozen=True, eq=False)
class Reference:
    allocation: Allocation
    device: Array | None = None
    index: tuple[Array, ...] = ()
    field: str | None = None

    @property
    def extent(self) -> Field:
        """Within an element."""
        return self.allocation.fields[self.field] if self.field else Field(0, self.allocation.element)

    def addresses(self, lanes: Lanes, size: int) -> Array:
        """One for each lane that takes part, checked to be in bounds."""
        allocation = self.allocation
        indices = [lanes.pick(index, f"the index of {allocation.name}") for index in self.index]
        flat = indices[0]
        for axis, (index, length) in enumerate(zip(indices, allocation.shape, strict=True)):
            if index.min() < 0 or index.max() >= length:
                at = int(np.argmax((index < 0) | (index >= length)))
                element, shape = ", ".join(str(one[at]) for one in indices), " x ".join(map(str, allocation.shape))
                raise TracekitError(
                    f"{allocation.name}[{element}] is out of bounds in {lanes.describe(at)}: its length is {shape}"
                )
            flat = flat * length + index if axis else flat
        offset: Array = flat * allocation.stride + self.extent.offset
        if size > self.extent.size and offset.max() + size > allocation.size:
            at = int(np.argmax(offset + size > allocation.size))
            raise TracekitError(
                f"{size} bytes at byte {offset[at]} of {allocation.name} are out of bounds in {lanes.describe(at)}: "
                f"it has {allocation.size} bytes"
            )
        offset += self._bases(lanes)
        return offset.view(np.uint64)

    def _bases(self, lanes: Lanes) -> Array | int:
        bases = self.allocation.bases
        if self.device is None and len(bases) == 1:
            return next(iter(bases.values()))
        device = lanes.pick(lanes.grid.device if self.device is None else self.device, "the device")
        homes = np.array(sorted(bases))
        copy = np.minimum(np.searchsorted(homes, device), len(homes) - 1)
        if (missing := homes[copy] != device).any():
            at = int(np.argmax(missing))
            raise TracekitError(f"{self.allocation.name} is not on device {device[at]}, in {lanes.describe(at)}")
        return np.array([bases[home] for home in homes])[copy]


class Place:
    """An element of a buffer for each thread, as in `x[i]`. Its attributes are the element's fields."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    def __getattr__(self, name: str) -> "Place":
        if name.startswith("__"):
            raise AttributeError(name)
        allocation = self._reference.allocation
        if name not in allocation.fields or self._reference.field:
            raise TracekitError(f"{allocation.name}: {unknown_name('field', name, allocation.fields)}")
        return Place(replace(self._reference, field=name))


class Buffer:
    """Made by `Emulator.buffer`. Index it with one number, or one array of numbers, for each dimension."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    def __getitem__(self, index: ArrayLike | tuple[ArrayLike, ...]) -> Place:
        allocation = self._reference.allocation
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != len(allocation.shape):
            raise TracekitError(f"{allocation.name} has shape {allocation.shape}, so it takes one index for each axis")
        checked = tuple(integers(one, f"the index of {allocation.name}") for one in indices)
        return Place(replace(self._reference, index=checked))

    def __setitem__(self, _index: object, _value: object) -> NoReturn:
        raise TracekitError("a buffer holds no data: write t.store(BUFFER[INDEX])")

    def __iter__(self) -> NoReturn:
        """Python would otherwise index it for ever, since bounds are checked only at an access."""
        raise TracekitError("a buffer holds no data to loop over: loop over its indices")

    def on(self, device: ArrayLike) -> "Buffer":
        """The copy on that device, which may differ from thread to thread."""
        return Buffer(replace(self._reference, device=integers(device, "the device")))


def reference_of(place: Any) -> Reference:
    if not isinstance(place, Place):
        raise TracekitError(f"an instruction takes an indexed buffer, such as x[t.index], not {type(place).__name__}")
    return place._reference
