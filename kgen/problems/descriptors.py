"""benchdnn's descriptors, such as `mb2ic3ih224oc64kh7sh2ph3`, as kgen's problems."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import NamedTuple, TypeAlias

from kgen.errors import ArgumentError, unknown

Texts: TypeAlias = dict[str, list[str]]  # by pass
_DEFAULT_BATCH = 2
_ENTRY = re.compile(r"eps[0-9.]+(?:e[-+]?[0-9]+)?|([a-z]+)([0-9]{1,15})")
_WINDOW_KEYS = tuple(f"{role}{axis}" for axis in "dhw" for role in "iokspd")


@dataclass(frozen=True)
class Reading:
    """What a descriptor leaves open. `batch` replaces its batch, and `max_batch` only lowers it."""

    passes: Sequence[str] = ("forward",)
    dtype: str = "f32"
    layout: str = "plain"
    batch: int | None = None
    max_batch: int | None = None

    def passes_of(self, driver: str) -> list[str]:
        """`backward` stands for every backward pass, and `all` for every pass."""
        known, chosen = DRIVERS[driver].passes, []
        for wanted in map(str.lower, self.passes):
            found = [name for name in known if wanted in ("all", name, name.partition("_")[0])]
            if not found:
                raise ArgumentError(f"benchdnn {driver}: {unknown('pass', wanted, [*known, 'all'])}")
            chosen += found
        return list(dict.fromkeys(chosen))

    def batch_for(self, own: int) -> int:
        batch = self.batch or own
        return min(batch, self.max_batch or batch)

    def images(self, sizes: dict[str, int], channels: str, image: Iterable[int]) -> str:
        """A tensor of activations. Without spatial axes there is only one layout."""
        shape = [self.batch_for(sizes.get("mb", _DEFAULT_BATCH)), _required(sizes, channels), *image]
        return _shape(shape) + (f":{self.tag(len(shape))}" if len(shape) > 2 else "")

    def tag(self, rank: int) -> str:
        """The layout for this many axes, as a file may mix 1-D to 3-D. benchdnn's `x` is all axes after the second."""
        if match := re.fullmatch(r"(nc?)d?h?w(c?(?:[0-9]+[nc])*)", tag := self.layout.lower()):
            return match[1] + "dhw"[5 - rank :] + match[2]
        return tag.replace("x", ascii_lowercase[2:rank]) if re.fullmatch("[abx0-9]+", tag) else tag

    def operands(self, weights: str, features: int) -> str:
        """A forward product's `w` and `bias`."""
        return f"w={weights}{self.weight_type} bias={features}{':f32' * bool(self.weight_type)}"

    @property
    def weight_type(self) -> str:
        """Bytes are multiplied by int8."""
        return ":s8" if self.dtype in ("u8", "s8") else ""


def _conv(descriptor: str, reading: Reading) -> Texts:
    sizes = _sizes(descriptor, ("g", "mb", "ic", "oc", *_WINDOW_KEYS))
    axes, groups = _window_axes(sizes), sizes.get("g", 1)
    x, y = reading.images(sizes, "ic", (a.input for a in axes)), reading.images(sizes, "oc", (a.output for a in axes))
    if not groups or sizes["ic"] % groups:
        raise ArgumentError(f"g{groups} must divide ic{sizes['ic']}")
    w = _shape([sizes["oc"], sizes["ic"] // groups, *(axis.kernel for axis in axes)])
    rest = f"{_geometry(axes)} groups={groups}"
    return {
        "forward": [f"conv x={x} {reading.operands(w, sizes['oc'])} out={y} {rest}"],
        "backward_data": [f"conv_backward_data dy={y} w={w} image={_per_axis(a.input for a in axes)} dx={x} {rest}"],
        "backward_weights": [f"conv_backward_weights x={x} dy={y} window={_per_axis(a.kernel for a in axes)} {rest}"],
    }


def _inner_product(descriptor: str, reading: Reading) -> Texts:
    sizes = _sizes(descriptor, ("mb", "ic", "oc", "id", "ih", "iw"))
    image = [_required(sizes, f"i{axis}") for axis in _spatial_axes(sizes)]
    x, y = reading.images(sizes, "ic", image), reading.images(sizes, "oc", ())
    w = _shape([sizes["oc"], sizes["ic"], *image])
    return {
        "forward": [f"inner_product x={x} {reading.operands(w, sizes['oc'])}"],
        "backward_data": [f"inner_product_backward_data dy={y} w={w} dx={x}"],
        "backward_weights": [f"inner_product_backward_weights x={x} dy={y}"],
    }


def _batch_norm(descriptor: str, reading: Reading) -> Texts:
    sizes = _sizes(descriptor, ("mb", "ic", "id", "ih", "iw", "eps"))
    x, channels = reading.images(sizes, "ic", (_required(sizes, f"i{a}") for a in _spatial_axes(sizes))), sizes["ic"]
    forward, statistics = f"batch_norm x={x} scale={channels} shift={channels}", f"mean={channels} variance={channels}"
    return {
        "forward": [forward],
        "inference": [f"{forward} {statistics}"],
        "backward": [f"batch_norm_backward dy={x} x={x} {statistics} scale={channels}"],
    }


def _pool(descriptor: str, reading: Reading) -> Texts:
    sizes = _sizes(descriptor, ("mb", "ic", *_WINDOW_KEYS))
    axes = _window_axes(sizes)
    x, y = reading.images(sizes, "ic", (a.input for a in axes)), reading.images(sizes, "ic", (a.output for a in axes))
    rest, image = f"window={_per_axis(a.kernel for a in axes)} {_geometry(axes)}", _per_axis(a.input for a in axes)
    return {
        "forward": [f"max_pool x={x} out={y} {rest}", f"avg_pool x={x} out={y} {rest}"],
        "backward": [f"max_pool_backward dy={y} x={x} {rest}", f"avg_pool_backward dy={y} image={image} dx={x} {rest}"],
    }


def _matmul(descriptor: str, reading: Reading) -> Texts:
    """A third shape is the result's, which follows from the other two."""
    shape = r"[0-9]{1,15}(?:x[0-9]{1,15})+"
    if not re.fullmatch(rf"{shape}:{shape}(:{shape})?", descriptor):
        raise ArgumentError(f"{descriptor!r} is not MxK:KxN; write, for example, {DRIVERS['matmul'].example}")
    a, b = ([int(size) for size in text.split("x")] for text in descriptor.split(":")[:2])
    if len(a) == len(b) > 2:
        whole = max(a[0], b[0])
        a[0], b[0] = (reading.batch_for(whole) if size == whole else size for size in (a[0], b[0]))
    return {"forward": [f"matmul a={_shape(a)} b={_shape(b)}:{reading.tag(len(b))}{reading.weight_type}"]}


def _sizes(descriptor: str, keys: Sequence[str]) -> dict[str, int]:
    """The last of a repeated key counts. `eps` is a run-time scalar in kgen, so it is no part of a problem."""
    sizes, position = {}, 0
    while position < len(descriptor):
        if not (entry := _ENTRY.match(descriptor, position)):
            raise ArgumentError(f"{descriptor[position:]!r} is not a key and a number, such as ic64")
        if (key := entry[1] or "eps") not in keys:
            raise ArgumentError(unknown("key", key, keys))
        if entry[1]:
            sizes[key] = int(entry[2])
        position = entry.end()
    return sizes


def _required(sizes: dict[str, int], key: str) -> int:
    if key not in sizes:
        raise ArgumentError(f"{key} is missing; add it with its size, as in {key}16")
    return sizes[key]


def _spatial_axes(sizes: dict[str, int]) -> str:
    """The letter under which each axis's sizes stand: given only the outermost axis, the others copy it."""
    given = "".join(axis for axis in "dhw" if any(key in _WINDOW_KEYS and key[1] == axis for key in sizes))
    return {"d": "ddd", "h": "hh", "dh": "dhw", "dw": "dhw"}.get(given, given)


class _Axis(NamedTuple):
    input: int
    output: int
    kernel: int
    stride: int
    dilation: int
    padding: tuple[int, int]


def _window_axes(sizes: dict[str, int]) -> list[_Axis]:
    return [_window_axis(sizes, letter) for letter in _spatial_axes(sizes) or "h"]


def _window_axis(sizes: dict[str, int], letter: str) -> _Axis:
    extent, kernel = _required(sizes, f"i{letter}"), _required(sizes, f"k{letter}")
    stride, dilation = sizes.get(f"s{letter}", 1), sizes.get(f"d{letter}", 0) + 1
    if not stride:
        raise ArgumentError(f"s{letter}0 is no stride; write s{letter}1 or more")
    reach, begin = (kernel - 1) * dilation + 1, sizes.get(f"p{letter}", 0)
    output = sizes.get(f"o{letter}") or math.trunc((extent - reach + 2 * begin) / stride) + 1
    if output < 1:
        raise ArgumentError(f"the kernel spans {reach}, more than i{letter}{extent} and its padding; add padding")
    needed = (output - 1) * stride + reach - extent
    if sizes.get(f"o{letter}") and f"p{letter}" not in sizes:
        begin = math.trunc(needed / 2)
    # Of the end paddings that give this output size, the one that equals the beginning is how models write it.
    end = begin if 0 <= 2 * begin - needed < stride else needed - begin
    return _Axis(extent, output, kernel, stride, dilation, (begin, end))


def _geometry(axes: list[_Axis]) -> str:
    padding = _per_axis(f"{begin}:{end}" for begin, end in (axis.padding for axis in axes))
    dilation = f" dilation={_per_axis(a.dilation for a in axes)}" if any(a.dilation > 1 for a in axes) else ""
    return f"stride={_per_axis(axis.stride for axis in axes)} padding={padding}{dilation}"


def _per_axis(entries: Iterable[object]) -> str:
    return ",".join(map(str, entries))


def _shape(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


class Driver(NamedTuple):
    texts: Callable[[str, Reading], Texts]
    passes: tuple[str, ...]
    example: str


_PRODUCT_PASSES = ("forward", "backward_data", "backward_weights")
DRIVERS = {
    "conv": Driver(_conv, _PRODUCT_PASSES, "mb2ic3ih224oc64kh7sh2ph3"),
    "ip": Driver(_inner_product, _PRODUCT_PASSES, "mb2ic768oc3072"),
    "matmul": Driver(_matmul, ("forward",), "512x128:128x256"),
    "bnorm": Driver(_batch_norm, ("forward", "inference", "backward"), "mb2ic64ih56"),
    "pool": Driver(_pool, ("forward", "backward"), "mb2ic64ih112kh3sh2ph1"),
}
