"""Load pyopencl, with the runtime that the `cpu` extra installs, and notice forks."""

import atexit
import os
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from kgen.errors import DeviceError


def _register_embedded_runtime() -> None:
    """The wheel's own .icd file names a wrong path, so the loader is told directly, before its first query."""
    listed = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    for distribution in metadata.distributions(name="intel-opencl-rt"):
        found = (file for file in distribution.files or () if file.name == "libintelocl.so")
        listed += [os.path.normpath(str(file.locate())) for file in found]
    if any(listed):
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(filter(None, listed)))


def _give_pocl_a_cache() -> None:
    """PoCL lists no device unless it can write to its cache."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl")
    nearest = next(folder for folder in (usual, *usual.parents) if os.path.exists(folder))
    if "POCL_CACHE_DIR" not in os.environ and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        os.environ["POCL_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="kgen-pocl-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


_register_embedded_runtime()
_give_pocl_a_cache()
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")  # its caches raise in a read-only home, and kgen has its own

import pyopencl as cl  # noqa: E402
import pyopencl.array as cl_array  # noqa: E402
import pyopencl.characterize as cl_characterize  # noqa: E402
import pyopencl.tools as cl_tools  # noqa: E402
from pyopencl._cl import _Program as Program  # noqa: E402  # the public class warns about every line in a build's log

__all__ = ["Program", "cl", "cl_array", "cl_characterize", "cl_tools", "claim_process"]

_used = _inherited = False


def _note_fork() -> None:
    global _inherited
    _inherited = _used


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)


def claim_process() -> None:
    """A driver's threads don't survive a fork, so a call in the child would hang."""
    global _used
    _used = True
    if _inherited:
        raise DeviceError(
            "this process was forked after its parent had used OpenCL, which drivers don't survive; "
            "start workers with multiprocessing.get_context('spawn')"
        )
