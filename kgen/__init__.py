"""kgen: deep-learning primitives as tuned OpenCL kernels.

Names load on first use, so that importing kgen loads no driver.
"""

import importlib as _importlib
import importlib.util as _util
import typing as _typing

from kgen.errors import ArgumentError as ArgumentError
from kgen.errors import BuildError as BuildError
from kgen.errors import CacheWarning as CacheWarning
from kgen.errors import CheckError as CheckError
from kgen.errors import ConfigError as ConfigError
from kgen.errors import DeviceError as DeviceError
from kgen.errors import DTypeError as DTypeError
from kgen.errors import Error as Error
from kgen.errors import LaunchError as LaunchError
from kgen.errors import OutOfMemoryError as OutOfMemoryError
from kgen.errors import RangeError as RangeError
from kgen.errors import ShapeError as ShapeError

if _typing.TYPE_CHECKING:
    from kgen.api.public import *  # noqa: F403
    from kgen.graph.c_export import *  # noqa: F403
    from kgen.graph.jit import *  # noqa: F403
else:

    def _load() -> None:
        graphs = map(_importlib.import_module, ("kgen.graph.jit", "kgen.graph.c_export"))
        public = vars(_importlib.import_module("kgen.api.public"))
        public = public | {name: getattr(module, name) for module in graphs for name in module.__all__}
        names = {name: value for name, value in (globals() | public).items() if name[0] != "_" and callable(value)}
        globals().update(names, __all__=sorted(names))

    def __getattr__(name: str) -> object:
        # `from kgen import cli` asks for the name before it imports the module.
        if name == "__all__" or (name.isidentifier() and name[0] != "_" and not _util.find_spec(f"kgen.{name}")):
            _load()
        if name not in globals():
            raise AttributeError(f"module 'kgen' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load()
        return list(globals())
