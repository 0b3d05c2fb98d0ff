"""Tensors' copies on a device, which outlast a call."""

import copy
import math
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple, cast

import torch
from torch._dynamo.callback import callback_handler
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from kgen.errors import ArgumentError
from kgen.runtime.array import Array
from kgen.runtime.stream import Stream
from kgen.torch.interrupts import uninterrupted
from kgen.torch.transfer import download_any, upload


class _Mirror(NamedTuple):
    tensor: "weakref.ref[torch.Tensor]"
    array: Array
    stamp: Any
    is_fetched: bool = False  # the host's contents are the right ones again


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
    """The device's copy is right. The host's tensor is watched, and brought up to date when anything uses it.

    A watched tensor has traded insides with a stand-in, which is its mirror's stamp. So even the readers that skip
    `__torch_function__`, such as `torch.tensor(weight)`, can't reach the old contents.
    """

    def array(self, tensor: torch.Tensor, stream: Stream) -> Array:
        if (mirror := self._known.get(id(tensor))) and mirror.array.stream is stream:
            return mirror.array
        self.release(tensor)
        return self._remember(tensor, upload(tensor, stream))

    def put(self, tensor: torch.Tensor, array: Array) -> None:
        self._remember(tensor, array, getattr(self._known.get(id(tensor)), "stamp", None))

    def stand_in(self, tensor: torch.Tensor) -> Any:
        return self._known[id(tensor)].stamp

    def fetch(self, tensor: torch.Tensor) -> None:
        """Bring the contents back, but leave the tensor's insides where they are."""
        if (mirror := self._known.get(id(tensor))) and not mirror.is_fetched:
            own = mirror.stamp if isinstance(tensor, _Watched) else tensor
            with _disable_current_modes(), torch._C._DisableFuncTorch():  # a compiler or a transform may be at work
                own.detach().copy_(download_any(mirror.array))
            self._known[id(tensor)] = mirror._replace(is_fetched=True)

    def release(self, tensor: torch.Tensor) -> None:
        if id(tensor) in self._known:
            if torch._C._get_tracing_state():
                raise ArgumentError("train_step: the weights are on the device; call kgen.torch.sync() before tracing")
            with uninterrupted():
                self.fetch(tensor)
                self._unwatch(tensor)
                del self._known[id(tensor)]

    def _unwatch(self, tensor: torch.Tensor) -> None:
        if isinstance(tensor, _Watched):
            torch._C._swap_tensor_impl(tensor, self.stand_in(tensor))
            tensor.__class__ = type(tensor).__bases__[0]

    def _tensors(self) -> list[torch.Tensor]:
        return [tensor for mirror in list(self._known.values()) if (tensor := mirror.tensor()) is not None]

    @uninterrupted()
    def unwatch(self) -> None:
        for tensor in self._tensors():
            (self.release if self._known[id(tensor)].is_fetched else self._unwatch)(tensor)

    @uninterrupted()
    def watch(self) -> None:
        for tensor in self._tensors():
            if not isinstance(tensor, _Watched) and not self._hide(tensor):
                self.release(tensor)
        if self.release_watched not in callback_handler.start_callbacks:  # Dynamo can't trace a watched tensor
            callback_handler.register_start_callback(self.release_watched)

    def _hide(self, tensor: torch.Tensor) -> bool:
        """False if something else can reach the tensor's contents."""
        is_new = self.stand_in(tensor) is None
        is_held = is_new and cast(Any, tensor)._use_count() > 1  # by TorchScript or a graph of gradients
        if is_held or _has_back_door(tensor, stand_ins=not is_new):
            return False
        if is_new:
            with torch.inference_mode(False), torch.enable_grad():
                stand_in = _StandFor.apply(tensor)  # type: ignore[no-untyped-call]
            self._remember(tensor, self._known[id(tensor)].array, stand_in)
            if tensor.is_floating_point():
                tensor.detach().fill_(math.nan)  # a raw pointer must not find plausible weights
        try:
            torch._C._swap_tensor_impl(tensor, self.stand_in(tensor))
        except RuntimeError:  # C++ has a weak reference, as in autocast's cache
            return False
        tensor.__class__ = _watched(type(tensor))
        return True

    def release_all(self) -> None:
        for tensor in self._tensors():
            self.release(tensor)

    def release_watched(self, *_: Any) -> None:
        for tensor in self._tensors():
            if isinstance(tensor, _Watched):
                self.release(tensor)


frozen, residents = Frozen(), Residents()


def _has_back_door(tensor: torch.Tensor, stand_ins: int) -> bool:
    """Whether its memory can be reached without it: through a view, NumPy, a file or another process."""
    storage = tensor.untyped_storage()
    others = torch._C._storage_Use_Count(storage._cdata) - stand_ins - 2  # the tensor and `storage`
    is_shared = others > 0 or storage.is_shared()
    return is_shared or not storage.resizable() or type(tensor) not in (torch.Tensor, torch.nn.Parameter)


_PROPERTIES = ("shape", "ndim", "dtype", "device", "requires_grad", "grad", "is_leaf")
_HARMLESS = {torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel} | {
    getattr(torch.Tensor, name).__get__ for name in _PROPERTIES
}


def _brought_back(given: Any) -> Any:
    if (tensor := given.owner() if isinstance(given, _StandIn) else given) is None:
        raise ArgumentError("train_step: this weight was deleted while on the device; call kgen.torch.sync() first")
    residents.release(tensor)
    return tensor


def _on_host(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if function is torch.ops.prim.device.default:  # C++ may go on to return the tensor, so it must stay the same one
        residents.fetch(args[0])
        return torch.device("cpu")
    args, kwargs = tree_map_only((_Watched, _StandIn), _brought_back, (args, kwargs or {}))
    return function(*args, **kwargs)


class _StandIn(torch.Tensor):
    owner: "weakref.ref[torch.Tensor]"
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    __torch_dispatch__: Any = classmethod(_on_host)


class _StandFor(torch.autograd.Function):
    """Makes a stand-in, whose gradient goes on to the tensor.

    It shares the tensor's memory. C++ code asks for the device before it reads that, which brings the contents back.
    """

    @staticmethod
    def forward(_: Any, tensor: torch.Tensor) -> Any:
        apart = torch.device("meta")  # `other.data = tensor` can't be watched, and PyTorch refuses it across backends
        stand_in = torch.Tensor._make_subclass(
            _StandIn, tensor.detach(), dispatch_device=True, device_for_backend_keys=apart
        )
        stand_in.owner = weakref.ref(tensor)
        return stand_in

    @staticmethod
    def backward(_: Any, *gradients: Any) -> Any:
        return gradients


class _Watched:
    __torch_dispatch__: Any = classmethod(_on_host)

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _HARMLESS:
            return function(residents.stand_in(args[0]), *args[1:], **kwargs or {})
        return _on_host(cls, function, types, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(_brought_back(self), memo)


@cache
def _watched(kind: type) -> type:
    names = ("__torch_function__", "__torch_dispatch__", "__deepcopy__")
    return type(kind.__name__, (kind, _Watched), {name: vars(_Watched)[name] for name in names})
