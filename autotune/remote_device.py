"""The device behind a runner. It is described by the same rules as a local one."""

from types import SimpleNamespace
from typing import Any

from kgen.autotune.link import Link
from kgen.autotune.local import BUILD_SECONDS
from kgen.runtime.device import Device, probe_source
from kgen.runtime.driver import cl

_TEXTS = ("name", "extensions")
_NUMBERS = (
    "type",
    "global_mem_size",
    "local_mem_size",
    "max_compute_units",
    "max_mem_alloc_size",
    "max_work_group_size",
    "native_vector_width_float",
    "compute_capability_major_nv",
)


class RemoteDevice(Device):
    """It has no context or queue. Its target is settled while the link lasts."""

    def __init__(self, link: Link) -> None:
        def raw(key: int, of_platform: bool = False) -> bytes:
            return link.ask("info", key, of_platform * 1, seconds=BUILD_SECONDS).data

        def text(value: bytes) -> str:
            return "".join(filter(str.isprintable, value.decode(errors="replace")))

        def number(value: bytes) -> int:
            return int.from_bytes(value, "little")

        keys = cl.device_info
        size_bytes = len(raw(keys.MAX_WORK_GROUP_SIZE))
        handle: Any = SimpleNamespace(
            platform=SimpleNamespace(name=text(raw(cl.platform_info.NAME, True))),
            driver_version=text(raw(keys.DRIVER_VERSION)),
            max_work_item_sizes=[number(raw(keys.MAX_WORK_ITEM_SIZES)[:size_bytes])],
            **{name: text(raw(getattr(keys, name.upper()))) for name in _TEXTS},
            **{name: number(raw(getattr(keys, name.upper()))) for name in _NUMBERS},
        )
        super().__init__(handle)
        self._link = link
        self._full_target  # noqa: B018

    def _require_running(self) -> None:
        """A kernel that doesn't run fails its check."""

    def _builds(self, prefetch: bool = False, ptx: bool = False, wgmma_bytes: int = 0) -> bool:
        ask = self._link.ask
        built = ask("build", data=probe_source(prefetch, ptx, wgmma_bytes).encode(), seconds=BUILD_SECONDS)
        return not built.status and not ask("append", data=b"probe 1 1", seconds=BUILD_SECONDS).status
