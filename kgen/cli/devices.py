"""`kgen devices`"""

from dataclasses import asdict
from typing import Any

from kgen.cli.options import DeviceOptions, Json, RunnerCommand
from kgen.cli.output import print_json, print_table


def devices(where: DeviceOptions, runner: RunnerCommand = None, as_json: Json = False) -> None:
    """List the OpenCL devices. A star marks the one that commands and calls use."""
    from kgen.runtime.device import devices as all_devices

    if runner is None:
        chosen, found = where.stream().device, all_devices()
    else:
        with where.remote(runner) as remote:
            chosen, found = remote.device, [remote.device]
    records: list[dict[str, Any]] = [
        {
            "number": number,
            "default": device is chosen,
            **asdict(device.target),
            "identity": device.identity,
            "platform": device.platform,
            "driver": device.driver,
            "architecture": device.target.architecture,
            "memory_bytes": device.memory_bytes,
            "max_buffer_bytes": device.max_buffer_bytes,
        }
        for number, device in enumerate(found)
    ]
    if as_json:
        print_json(records)
    else:
        print_table((">#", "Device", "Platform", "Driver", "Architecture", ">Units", ">Memory"), map(_row, records))


def _row(record: dict[str, Any]) -> list[str]:
    return [
        f"{'*' * record['default']}{record['number']}",
        *(str(record[key]) for key in ("name", "platform", "driver", "architecture", "compute_units")),
        f"{record['memory_bytes'] / 2**30:.1f} GiB",
    ]
