"""The names that `kgen` offers: each API module's `__all__`."""

import pkgutil
from importlib import import_module

import kgen.api
from kgen.runtime.array import Array
from kgen.runtime.device import Device, devices
from kgen.runtime.interop import from_buffer

__all__ = ["Array", "Device", "devices", "from_buffer"]
for _found in pkgutil.iter_modules(kgen.api.__path__, "kgen.api."):
    if _found.name != __name__:
        _module = import_module(_found.name)
        _names = {name: getattr(_module, name) for name in getattr(_module, "__all__", ())}
        globals().update(_names)
        __all__.extend(_names)
