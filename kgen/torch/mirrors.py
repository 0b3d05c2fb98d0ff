"""Tensors' copies on a device, which outlast a call."""

import math
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._dynamo.callback import callback_handler
from torch.utils._python_dispatch import _disable_current_modes

from kgen.runtime.array import Array
from kgen.runtime.stream import Stream
from kgen.torch.transfer import download_any, upload

_BLANKED = "blanked"


class _Mirror(NamedTuple):
    tensor: "weakref.ref[torch.Tensor]"
    array: Array
    stamp: Any


class Mirrors:
    """By the tensors' identity. A copy goes when its tensor does."""

    def __init__(self) -> None:
        self._known: dict[int, _Mirror] = {}

    def _remember(self, tensor: torch.Tensor, array: Array, stamp: Any = None) -> Array:
        known, key = self._known, id(tensor)
        known[key] = _Mirror(weakref.ref(tensor, lambda _: known.pop(key, None)), array, stamp)
        return array


class Frozen(Mirrors):
    """The host's tensor is always right. The copy is trusted until PyTorch counts a change."""

    @staticmethod
    def _stamp(tensor: torch.Tensor, ahead: int = 0) -> Any:
        return tensor.data_ptr(), tensor.is_inference() or tensor._version - ahead

    def constant(self, tensor: torch.Tensor, stream: Stream) -> Array:
        mirror, stamp = self._known.get(id(tensor)), self._stamp(tensor)
        if mirror and mirror.stamp == stamp and mirror.array.stream is stream:
            return mirror.array
        return self._remember(tensor, upload(tensor, stream), stamp)

    def holds(self, arrays: Iterable[Array]) -> bool:
        return {id(mirror.array) for mirror in list(self._known.values())}.issuperset(map(id, arrays))

    def take(self, tensor: torch.Tensor, stream: Stream, ahead: int) -> Array:
        """The copy of a tensor that is about to change, which PyTorch has already counted `ahead` times.

        It is forgotten until `put` brings it back, so a call that fails leaves no half-changed copy.
        """
        mirror = self._known.pop(id(tensor), None)
        is_current = mirror and not tensor.is_inference() and mirror.stamp == self._stamp(tensor, ahead)
        return mirror.array if is_current and mirror and mirror.array.stream is stream else upload(tensor, stream)

    def put(self, tensor: torch.Tensor, array: Array) -> None:
        if not tensor.is_inference():
            self._remember(tensor, array, self._stamp(tensor))


class Residents(Mirrors):
    """The device's copy is right. The host's tensor is watched, and brought up to date when anything uses it."""

    def array(self, tensor: torch.Tensor, stream: Stream) -> Array:
        if (mirror := self._known.get(id(tensor))) and mirror.array.stream is stream:
            return mirror.array
        self.release(tensor)
        return self._remember(tensor, upload(tensor, stream))

    def put(self, tensor: torch.Tensor, array: Array) -> None:
        self._remember(tensor, array, getattr(self._known.get(id(tensor)), "stamp", None))

    def release(self, tensor: torch.Tensor) -> None:
        _unwatch(tensor)
        if mirror := self._known.get(id(tensor)):
            with _disable_current_modes():  # a compiler may be tracing
                tensor.detach().copy_(download_any(mirror.array))
            del self._known[id(tensor)]

    def _tensors(self) -> list[torch.Tensor]:
        return [tensor for mirror in list(self._known.values()) if (tensor := mirror.tensor()) is not None]

    def unwatch(self) -> None:
        for tensor in self._tensors():
            _unwatch(tensor)

    def watch(self) -> None:
        """The few readers that get past the watch, such as `torch.tensor(weight)`, find NaN and not old weights."""
        for tensor in self._tensors():
            if _has_back_door(tensor):
                self.release(tensor)
                continue
            if self._known[id(tensor)].stamp is None and tensor.is_floating_point():
                tensor.detach().fill_(math.nan)
                self._remember(tensor, self._known[id(tensor)].array, _BLANKED)
            tensor.__class__ = _watched(type(tensor))
        if self.release_watched not in callback_handler.start_callbacks:  # Dynamo can't trace a watched tensor
            callback_handler.register_start_callback(self.release_watched)

    def release_all(self) -> None:
        for tensor in self._tensors():
            self.release(tensor)

    def release_watched(self, *_: Any) -> None:
        for tensor in self._tensors():
            if isinstance(tensor, _Watched):
                self.release(tensor)


frozen, residents = Frozen(), Residents()


def _has_back_door(tensor: torch.Tensor) -> bool:
    """Whether its memory can be reached without it: through a view, NumPy, a file or another process."""
    storage = tensor.untyped_storage()
    is_shared = torch._C._storage_Use_Count(storage._cdata) > 2 or storage.is_shared()  # the tensor and `storage`
    return is_shared or not storage.resizable() or type(tensor) not in (torch.Tensor, torch.nn.Parameter)


_PROPERTIES = ("shape", "ndim", "dtype", "device", "requires_grad", "grad", "is_leaf")
_HARMLESS = {torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel, torch.Tensor.__hash__} | {
    getattr(torch.Tensor, name).__get__ for name in _PROPERTIES
}


class _Watched:
    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _HARMLESS:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})
        for given in torch.utils._pytree.tree_leaves((args, kwargs)):
            if isinstance(given, _Watched):
                residents.release(given)  # type: ignore[arg-type]
        return function(*args, **kwargs or {})


@cache
def _watched(kind: type) -> type:
    return type(kind.__name__, (kind, _Watched), {"__torch_function__": vars(_Watched)["__torch_function__"]})


def _unwatch(tensor: torch.Tensor) -> None:
    if isinstance(tensor, _Watched):
        tensor.__class__ = type(tensor).__bases__[0]
