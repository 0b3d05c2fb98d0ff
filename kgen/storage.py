"""The cache folder, and writes to it that are safe without locks."""

import os
import uuid
import warnings
from contextlib import suppress
from pathlib import Path

import platformdirs

from kgen.errors import CacheWarning

_warned: set[Path] = set()


def cache_folder() -> Path:
    return Path(os.environ.get("KGEN_CACHE_DIR") or platformdirs.user_cache_dir("kgen")).expanduser()


def publish(path: Path, content: bytes) -> bool:
    """Write by rename, so that a reader sees the old file or the new one. Returns whether it worked."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        warn_once(
            cache_folder(), f"can't write to {cache_folder()} ({error.strerror}); set KGEN_CACHE_DIR to keep results"
        )
        return False
    return True


def warn_once(path: Path, message: str) -> None:
    if path not in _warned:
        _warned.add(path)
        warnings.warn(f"kgen: {message}", CacheWarning, stacklevel=2)
