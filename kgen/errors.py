"""Every error that kgen raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """The base of kgen's errors."""


class ArgumentError(Error, ValueError):
    """A value that the call or problem doesn't take."""


class ShapeError(ArgumentError):
    """Shapes that don't fit together."""


class RangeError(ArgumentError, IndexError):
    """An index outside its axis."""


class DTypeError(Error, TypeError, ValueError):
    """An unknown or unsupported element or array type."""


class ConfigError(ArgumentError):
    """A config that is malformed, or that the problem or the device can't run."""


class DeviceError(Error, RuntimeError):
    """No such device, or a request that its driver refused."""


class BuildError(DeviceError):
    """The driver failed to build a kernel."""


class LaunchError(DeviceError):
    """The driver refused to launch a kernel."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The device or the host has no room."""


class CheckError(Error):
    """A kernel's result differs from the reference."""


class CacheWarning(UserWarning):
    """A cache folder or record is unusable. Results are unaffected."""


def unknown(what: str, given: object, known: Iterable[str]) -> str:
    """Word the refusal of a name, with the nearest known one and all the others."""
    names = list(known)
    nearest = get_close_matches(str(given), names, n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    return f"unknown {what} {given!r}{hint}; use one of: {', '.join(names)}"
