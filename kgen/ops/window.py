"""The geometry of a window that slides over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.index import Index, Size, as_index, as_size
from kgen.ir.interpret import HostArray
from kgen.ir.notation import spell_attribute

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class Window:
    """Output position p and tap r meet the input at `p * stride + r * dilation - begin padding`."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    @staticmethod
    def of(op: str, size: Sequence[Size], stride: PerAxis, padding: Padding, dilation: PerAxis) -> Window:
        rank = len(size)
        if not all(isinstance(extent, int) and extent > 0 for extent in size):
            raise ShapeError(f"{op}: the window is {tuple(size)}, but each side must be a fixed size of at least 1")
        pairs = [_entries(op, "padding", entry, 2) for entry in _entries(op, "padding", padding, rank)]
        return Window(
            tuple(map(int, size)),
            _integers(op, "stride", _entries(op, "stride", stride, rank), 1),
            tuple((begin, end) for begin, end in (_integers(op, "padding", pair, None) for pair in pairs)),
            _integers(op, "dilation", _entries(op, "dilation", dilation, rank), 1),
        )

    @property
    def reach(self) -> tuple[int, ...]:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    def output_shape(self, op: str, image: Sequence[Size]) -> tuple[Size, ...]:
        padded = [extent + begin + end for extent, (begin, end) in zip(image, self.padding, strict=True)]
        if any(as_index(extent).high < reach for extent, reach in zip(padded, self.reach, strict=True)):
            raise ShapeError(
                f"{op}: the window spans {self.reach} but the padded input is only {tuple(padded)}; "
                "add padding, or use a smaller window or dilation"
            )
        return tuple(as_size((e - r) // s + 1) for e, r, s in zip(padded, self.reach, self.stride, strict=True))

    def source(self, position: Sequence[Index], tap: Sequence[Index]) -> list[Index]:
        axes = zip(position, tap, self.stride, self.dilation, self.padding, strict=True)
        return [p * stride + r * dilation - begin for p, r, stride, dilation, (begin, _) in axes]

    def patches(self, images: HostArray, fill: float = 0) -> HostArray:
        """For references: (batch, channels, *image) as (batch, channels, *output, *taps)."""
        widths = [(0, 0), (0, 0), *((max(begin, 0), max(end, 0)) for begin, end in self.padding)]
        crop = [slice(max(-begin, 0), min(end, 0) or None) for begin, end in self.padding]
        padded = np.pad(images, widths, constant_values=fill)[(..., *crop)]
        axes: Any = tuple(range(2, images.ndim))
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.reach, axes)
        return np.asarray(windows[(..., *(slice(None, None, step) for step in self.stride + self.dilation))])

    def canonical(self) -> dict[str, Any]:
        """Stride, padding and dilation as an op's fields: one number wherever that says it all."""
        fields: dict[str, Any] = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        return {name: int(np.ravel(v)[0]) if len(set(np.ravel(v))) == 1 else v for name, v in fields.items()}


def _entries(op: str, name: str, given: Any, count: int) -> tuple[Any, ...]:
    entries = tuple(given) if isinstance(given, tuple | list) else (given,)
    if len(entries) not in (1, count):
        form = "an int or a (begin, end) pair for each axis" if name == "padding" else "one int for each axis"
        raise ArgumentError(f"{op}: {name}={spell_attribute(entries)} needs {count} entries; pass one int, or {form}")
    return entries * (count // len(entries))


def _integers(op: str, name: str, entries: tuple[Any, ...], least: int | None) -> tuple[int, ...]:
    for entry in entries:
        if not isinstance(entry, Integral) or (least is not None and int(entry) < least):
            raise ArgumentError(f"{op}: {name} is {entry!r}; pass a whole number{' of at least 1' if least else ''}")
    return tuple(map(int, entries))
