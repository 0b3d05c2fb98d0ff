"""kgen: deep-learning primitives as tuned OpenCL kernels.

Names load on first use, so that importing kgen loads no driver.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kgen.errors import (
    ArgumentError,
    BuildError,
    CacheWarning,
    CheckError,
    ConfigError,
    DeviceError,
    DTypeError,
    Error,
    RangeError,
    ShapeError,
)

if TYPE_CHECKING:
    from kgen.api.public import *  # noqa: F403

__all__ = [
    "ArgumentError",
    "BuildError",
    "CacheWarning",
    "CheckError",
    "ConfigError",
    "DTypeError",
    "DeviceError",
    "Error",
    "RangeError",
    "ShapeError",
]
_SUBPACKAGES = ("api", "autotune", "cache", "cli", "codegen", "ir", "ops", "problems", "runtime", "schedules", "verify")


def _load() -> None:
    public = import_module("kgen.api.public")
    globals().update({name: getattr(public, name) for name in public.__all__})


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and name not in _SUBPACKAGES:
        _load()
    if name not in globals():
        raise AttributeError(f"module 'kgen' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    _load()
    return list(globals())
