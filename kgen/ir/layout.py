"""Where each element of a tensor lies in memory."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import NamedTuple

from kgen.errors import ArgumentError
from kgen.ir.index import Index, Size, as_index, as_size, ceil_div, maximum, minimum, product, rejoin, unflatten, upper

# oneDNN's axis letters for activations, weights and grouped weights, in logical order.
_ALPHABETS = ("nc", "ncw", "nchw", "ncdhw", "oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw")


class Digit(NamedTuple):
    extent: Size
    stride: Size


@dataclass(frozen=True)
class Layout:
    """For each logical axis, its digits from outermost to innermost. Their extents may multiply to more than
    the axis's size, which pads it. Strides count elements from the element at the origin, and may be negative."""

    shape: tuple[Size, ...]
    digits: tuple[tuple[Digit, ...], ...]

    @staticmethod
    def of(shape: Sequence[Size], digits: Sequence[Sequence[Digit]]) -> Layout:
        """The canonical form, in which layouts that place every element alike are equal."""
        if 0 in shape:
            digits = [[Digit(size, 0)] for size in shape]
        return Layout(tuple(map(as_size, shape)), tuple(map(_merged, digits)))

    @staticmethod
    def strided(shape: Sequence[Size], strides: Sequence[Size]) -> Layout:
        return Layout.of(shape, [[Digit(*pair)] for pair in zip(shape, strides, strict=True)])

    @staticmethod
    def dense(
        shape: Sequence[Size], order: Sequence[int] | None = None, blocks: Sequence[tuple[int, int]] = ()
    ) -> Layout:
        """Axes packed in `order`, outermost first, around inner `(axis, extent)` blocks."""
        outer = [
            (axis, ceil_div(shape[axis], product(extent for blocked, extent in blocks if blocked == axis)))
            for axis in (range(len(shape)) if order is None else order)
        ]
        digits: list[list[Digit]] = [[] for _ in shape]
        stride: Size = 1
        for axis, extent in reversed([*outer, *blocks]):
            digits[axis].insert(0, Digit(extent, stride))
            stride = as_size(stride * extent)
        return Layout.of(shape, digits)

    @staticmethod
    def tagged(shape: Sequence[Size], tag: str) -> Layout:
        """The layout that a tag such as `nhwc`, `nChw16c`, `acdb` or `transposed` names, in either case."""
        rank, name = len(shape), str(tag).lower()
        if name == "plain":
            return Layout.dense(shape)
        if name == "transposed" and rank >= 2:
            return Layout.dense(shape, [*range(rank - 2), rank - 1, rank - 2])
        if name == "channels_last" and rank >= 2:
            return Layout.dense(shape, [0, *range(2, rank), 1])
        if match := re.fullmatch(r"([a-z]+)((?:[1-9]\d{0,14}[a-z]){0,32})", name):
            blocks = re.findall(r"(\d+)([a-z])", match[2])
            for letters in (ascii_lowercase[:rank], *_ALPHABETS):
                if (
                    len(letters) == rank
                    and sorted(letters) == sorted(match[1])
                    and all(b[1] in letters for b in blocks)
                ):
                    order = [letters.index(letter) for letter in match[1]]
                    return Layout.dense(shape, order, [(letters.index(axis), int(size)) for size, axis in blocks])
        raise ArgumentError(
            f"unknown layout {tag!r} for {rank} axes; use plain, transposed, channels_last, or a tag with one "
            "letter per axis, such as nchw, nhwc, nChw16c, OIhw16i16o or acdb"
        )

    @cached_property
    def strides(self) -> tuple[Size, ...] | None:
        """One stride per axis, or None for a blocked layout."""
        if self.padded_shape != self.shape or any(len(digits) > 1 for digits in self.digits):
            return None
        return tuple(digits[0].stride if digits else 0 for digits in self.digits)

    @cached_property
    def padded_shape(self) -> tuple[Size, ...]:
        return tuple(product(digit.extent for digit in digits) for digits in self.digits)

    @property
    def with_padding(self) -> Layout:
        """The same memory, with the padding counted as elements."""
        return Layout(self.padded_shape, self.digits)

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        """The lowest offset, and one past the highest."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(digit.extent - 1) * digit.stride for digits in self.digits for digit in digits]
        low, high = (sum((end(reach, 0) for reach in reaches), Index()) for end in (minimum, maximum))
        return as_size(low), as_size(high + 1)

    @property
    def span(self) -> Size:
        return as_size(self.bounds[1] - self.bounds[0])

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The axes from the largest stride to the smallest. An axis of one element follows its predecessor."""
        keys, stride = [], float("inf")
        for digits in self.digits:
            stride = abs(upper(digits[0].stride)) if digits else stride
            keys.append(-stride)
        return tuple(sorted(range(len(keys)), key=keys.__getitem__))

    @cached_property
    def may_repeat(self) -> bool:
        """Whether two elements could share an address, as they do in a broadcast."""
        reach = 0
        for stride, extent in sorted((abs(upper(s)), upper(e)) for digits in self.digits for e, s in digits):
            if stride <= reach and 0 not in self.shape:
                return True
            reach += (extent - 1) * stride
        return False

    def offset(self, coordinates: Sequence[Size]) -> Index:
        total = Index()
        for coordinate, digits in zip(coordinates, self.digits, strict=True):
            for place, digit in zip(unflatten(coordinate, (d.extent for d in digits)), digits, strict=True):
                total += place * digit.stride
        return rejoin(total)

    def bind(self, extents: dict[str, int]) -> Layout:
        """This layout with numbers for its run-time extents."""

        def known(size: Size) -> Size:
            return as_size(as_index(size).substitute(extents))

        digits = [[Digit(known(d.extent), known(d.stride)) for d in axis] for axis in self.digits]
        return Layout.of([known(size) for size in self.shape], digits)


def _merged(digits: Sequence[Digit]) -> tuple[Digit, ...]:
    kept: list[Digit] = []
    for extent, stride in digits:
        if kept and kept[-1].stride == extent * stride:
            kept[-1] = Digit(as_size(kept[-1].extent * extent), as_size(stride))
        elif extent != 1:
            kept.append(Digit(as_size(extent), as_size(stride)))
    return tuple(kept)
