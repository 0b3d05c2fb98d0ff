"""The geometry of a window that slides over one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.index import Index, Size, as_index, as_size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.notation import spell_attribute
from kgen.ir.tensor import Tensor

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]]
_CHANNEL_BLOCKS = (16, 8, 4, 32)
_LARGEST = 2**31 - 1  # a stride, padding, dilation or side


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
            per_axis(op, "stride", stride, rank),
            tuple((begin, end) for begin, end in (_integers(op, "padding", pair, None) for pair in pairs)),
            per_axis(op, "dilation", dilation, rank),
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

    def source(self, position: Sequence[Index], tap: Sequence[Size]) -> list[Index]:
        axes = zip(position, tap, self.stride, self.dilation, self.padding, strict=True)
        return [p * stride + r * dilation - begin for p, r, stride, dilation, (begin, _) in axes]

    def covering(self, pixel: Sequence[Index]) -> Iterator[tuple[list[Index], tuple[int, ...]]]:
        """The output positions and taps that meet a pixel, whose remainders by the strides must be known."""
        for tap in np.ndindex(self.size):
            starts = self.source([Index()] * len(tap), tap)
            axes = [(q - start, stride) for q, start, stride in zip(pixel, starts, self.stride, strict=True)]
            if not any(place % stride for place, stride in axes):
                yield [place // stride for place, stride in axes], tap

    def canvas(self, shape: Sequence[Size], fill: float = 0) -> tuple[HostArray, HostArray]:
        """For references: two views of one padded image, as (channels, *image) and as (channels, *taps, *output)."""
        channels, *image = map(int, shape)
        axes = list(zip(image, self.padding, strict=True))
        padded = np.full([channels, *(size + max(begin, 0) + max(end, 0) for size, (begin, end) in axes)], float(fill))
        inside = padded[(slice(None), *(slice(max(begin, 0), max(begin, 0) + size) for size, (begin, _) in axes))]
        cropped = padded[(slice(None), *(slice(max(-begin, 0), min(end, 0) or None) for begin, end in self.padding))]
        spatial: Any = tuple(range(1, padded.ndim))
        windows = np.lib.stride_tricks.sliding_window_view(cropped, self.reach, spatial, writeable=True)
        patches = windows[(slice(None), *(slice(None, None, step) for step in self.stride + self.dilation))]
        return inside, np.moveaxis(patches, spatial, range(-len(image), 0))

    def scatter(self, shares: HostArray, patches: HostArray) -> None:
        """For references: add to a canvas's patches. They overlap, so this goes by tap or by output."""
        outputs = patches.shape[1 + len(self.size) :]
        if math.prod(self.size) <= math.prod(outputs):
            for tap in np.ndindex(self.size):
                patches[:, *tap] += shares[:, *tap]
        else:
            for output in np.ndindex(outputs):
                patches[..., *output] += shares[..., *output]

    def canonical(self) -> dict[str, Any]:
        """Stride, padding and dilation as an op's fields: one number wherever that says it all."""
        fields: dict[str, Any] = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        return {name: shortest(value) for name, value in fields.items()}


def shortest(entries: Any) -> Any:
    """One number in place of entries that are all the same."""
    numbers = set(np.ravel(entries).tolist())
    return numbers.pop() if len(numbers) == 1 else entries


def per_axis(op: str, name: str, given: Any, rank: int) -> tuple[int, ...]:
    return _integers(op, name, _entries(op, name, given, rank), 1)


def image_shape(op: str, given: Any, rank: int) -> tuple[Size, ...]:
    entries = _entries(op, "image", given, rank)
    return tuple(size if isinstance(size, Index) else _integers(op, "image", (size,), 0)[0] for size in entries)


def is_output_shape(given: Sequence[Size], wanted: Sequence[Size]) -> bool:
    """Where the image's extent is left until run time, the output's may be an argument of its own."""
    pairs = zip(given[2:], wanted[2:], strict=False)
    fits = all(a == b or (isinstance(a, Index) and isinstance(b, Index)) for a, b in pairs)
    return fits and len(given) == len(wanted) and given[:2] == wanted[:2]


def require_images(op: str, images: Tensor) -> None:
    if not 3 <= images.rank <= 5:
        raise ShapeError(
            f"{op}: {images.name} has shape {images.shape}; pass it as (batch, channels, *image), in 3 to 5 axes"
        )


def laid_out_like(images: Tensor, shape: Sequence[Size]) -> Layout:
    """Blocked by channels or channels-last if `images` is, and otherwise plain."""
    for block in _CHANNEL_BLOCKS if images.layout.strides is None else ():
        if images.layout == Layout.dense(images.shape, blocks=[(1, block)]):
            return Layout.dense(shape, blocks=[(1, block)])
    return Layout.tagged(shape, "channels_last" if is_channels_last(images) else "plain")


def is_channels_last(images: Tensor) -> bool:
    """Whether neighbouring channels lie closer together than neighbouring pixels do."""
    channels, *pixels = ([abs(upper(digit.stride)) for digit in digits] for digits in images.layout.digits[1:])
    steps = [step for axis in pixels for step in axis]
    return bool(channels and steps) and 0 < min(channels) < min(steps)


def _entries(op: str, name: str, given: Any, count: int) -> tuple[Any, ...]:
    entries = tuple(given) if isinstance(given, tuple | list) else (given,)
    if len(entries) not in (1, count):
        form = "an int or a (begin, end) pair" if name == "padding" else "one int"
        form += " for each axis, as in [(1, 2)]" if name == "padding" and count == 1 else " for each axis"
        raise ArgumentError(f"{op}: {name}={spell_attribute(entries)} needs {count} entries; pass one int, or {form}")
    return entries * (count // len(entries))


def _integers(op: str, name: str, entries: tuple[Any, ...], least: int | None) -> tuple[int, ...]:
    bound = "" if least is None else f" of at least {least}"
    for entry in entries:
        if not isinstance(entry, Integral) or (least is not None and int(entry) < least):
            raise ArgumentError(f"{op}: {name} is {entry!r}; pass a whole number{bound}")
        if abs(int(entry)) > _LARGEST:
            raise ArgumentError(f"{op}: {name} is {entry}; the limit is {_LARGEST}")
    return tuple(map(int, entries))
