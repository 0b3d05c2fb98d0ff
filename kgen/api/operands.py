"""A call's arrays, of whatever kind: how they reach the device, and how the results come back."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, DTypeError
from kgen.ir.interpret import HostArray
from kgen.ir.tensor import Tensor
from kgen.runtime import host
from kgen.runtime.array import Array, private_copy
from kgen.runtime.device import DeviceChoice
from kgen.runtime.interop import from_pyopencl, is_pyopencl_array, to_pyopencl
from kgen.runtime.overlap import Overlap, Place, overlap, place_of, share_elements
from kgen.runtime.stream import Queue, choose_stream


class Operands:
    """`given` holds the caller's own objects, `arrays` what is on the device, and `on_host` compact NumPy arrays."""

    def __init__(self, op: str, given: Mapping[str, Any], device: DeviceChoice, queue: Queue | None) -> None:
        self.op, self.given = op, given
        self.arrays: dict[str, Array] = {}
        self.on_host: dict[str, HostArray] = {}
        self.tensors: dict[str, Tensor] = {}
        for name, array in given.items():
            if isinstance(array, Array) or is_pyopencl_array(array):
                self.arrays[name] = array if isinstance(array, Array) else from_pyopencl(array, queue)
                self.tensors[name] = self.arrays[name].tensor
            else:
                self._take_from_host(name, array)
        self.stream = choose_stream(device, queue, self.arrays.values())
        self._stays_on_device = bool(self.arrays)
        # A CPU works in the caller's own memory, as long as the call waits for it.
        self._shares_memory = self.stream.device.is_cpu and not self.arrays

    def _take_from_host(self, name: str, given: Any) -> None:
        if not isinstance(given, np.ndarray | np.generic) or isinstance(given, np.ma.MaskedArray):
            raise DTypeError(
                f"{self.op}: {name} is a {type(given).__name__}; pass a NumPy array, such as "
                f"np.asarray({name}, dtype), a kgen.Array or a pyopencl array"
            )
        array = self.on_host[name] = host.compact(given if type(given) is np.ndarray else np.asarray(given))
        try:
            self.tensors[name] = host.describe(array.dtype, array.shape, array.strides)
        except DTypeError as error:
            raise DTypeError(f"{self.op}: {name}: {error}") from None

    def contents(self, name: str) -> HostArray:
        """An input in the host's memory, which waits for it if it is on the device."""
        return self.on_host[name] if name in self.on_host else self.arrays[name].numpy()

    def overwritten(self, results: Mapping[str, Tensor]) -> dict[str, str | None]:
        """Each input that a result would overwrite, with the name of the result if the two are the same array."""
        written = [name for name in results if name in self.given]
        if not written:
            return {}
        places = {name: place_of(array) for name, array in self.arrays.items()}
        if self._shares_memory:
            places = {name: Place(None, a.ctypes.data, self.tensors[name]) for name, a in self.on_host.items()}
        self._require_apart(written, places)
        found: dict[str, str | None] = {}
        for result in written:
            for name, place in places.items() if result in places else ():
                if name not in results and (kind := overlap(place, places[result])) is not Overlap.NONE:
                    found[name] = result if kind is Overlap.SAME else None
        return found

    def _require_apart(self, written: list[str], places: Mapping[str, Place]) -> None:
        for number, name in enumerate(written):
            if name in self.on_host and not self.given[name].flags.writeable:
                raise ArgumentError(f"{self.op}: {name} is read-only; pass an array that can be written")
            for other in written[:number]:
                if name in self.on_host:
                    collide = other in self.on_host and share_elements(self.given[name], self.given[other])
                else:
                    collide = other in self.arrays and overlap(places[name], places[other]) is not Overlap.NONE
                if collide:
                    raise ArgumentError(
                        f"{self.op}: {other} and {name} are both written, but share memory; pass separate arrays"
                    )

    def set_aside(self, name: str) -> None:
        """Read an input from a copy."""
        if name in self.on_host:
            array, tensor = self.on_host[name], self.tensors[name]
            self.on_host[name] = host.elements(host.span_of(array, tensor).copy().view(array.dtype), tensor)
        else:
            self.arrays[name] = private_copy(self.arrays[name], self.stream)

    def send(self, results: Mapping[str, Tensor], read: Container[str]) -> None:
        """Give every tensor its memory on the device. Only those that are `read` bring their contents."""
        for name, tensor in results.items():
            if name in self.given:
                continue
            if self._stays_on_device:
                self.arrays[name] = Array.empty(self.stream, tensor)
            else:
                self.on_host[name] = host.elements(np.empty(int(tensor.layout.span), tensor.dtype.numpy), tensor)
        for name, array in self.on_host.items():
            tensor = results.get(name) or self.tensors[name]
            if self._shares_memory:
                self.arrays[name] = Array.over_host(self.stream, tensor, host.span_of(array, tensor), name in results)
            elif name in read:
                self.arrays[name] = Array.uploaded(self.stream, tensor, host.span_of(array, tensor))
            else:
                self.arrays[name] = Array.empty(self.stream, tensor)

    def forget(self, name: str) -> None:
        """Leave out an input that the kernels reach through a result."""
        if name in self.on_host:
            del self.on_host[name]

    def receive(self, name: str, tensor: Tensor) -> Any:
        """A result as the kind of array that the caller uses."""
        supplied = self.given.get(name)
        if name in self.on_host:
            array = self.on_host[name]
            self.arrays[name].download(host.span_of(array, tensor))
            if supplied is not None and supplied is not array:
                supplied[...] = array
            return array if supplied is None else supplied
        if supplied is not None:
            return supplied
        is_ours = any(isinstance(array, Array) for array in self.given.values())
        return self.arrays[name] if is_ours else to_pyopencl(self.arrays[name])
