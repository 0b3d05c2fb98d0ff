"""The options that choose a device, a config and the form of the output."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kgen.errors import ArgumentError
from kgen.ir.target import TARGETS, Target
from kgen.ir.target_file import find_target

if TYPE_CHECKING:
    from kgen.autotune.remote import RemoteRunner
    from kgen.runtime.stream import Stream

_TARGET = f"Plan without a device: for {', '.join(TARGETS)}, or a file from 'kgen devices --json'."
Json = Annotated[bool, Option("--json", help="Print JSON for a program to read.")]
RunnerCommand = Annotated[
    str | None, Option(metavar="COMMAND", help="Use the device of the program from 'kgen runner' that this starts.")
]
Pinned = Annotated[
    str | None, Option("--config", help="Settings to use, such as 'family=tiled split_k=2'; the rest are filled in.")
]


@dataclass(frozen=True)
class DeviceOptions:
    device: Annotated[
        str | None, Option(help="A number from 'kgen devices', gpu, cpu or part of a name. Default: KGEN_DEVICE.")
    ] = None
    no_ptx: Annotated[bool, Option("--no-ptx", help="Use only portable OpenCL C on an NVIDIA GPU.")] = False

    def stream(self) -> "Stream":
        from kgen.runtime.stream import choose_stream

        self._apply_no_ptx()
        return choose_stream(self.device)

    def remote(self, command: str, seed: int = 0) -> "RemoteRunner":
        from kgen.autotune.remote import RemoteRunner

        if self.device is not None:
            raise ArgumentError("--device doesn't reach a runner; end its command with the device's number or name")
        self._apply_no_ptx()
        return RemoteRunner(command, seed)

    def _apply_no_ptx(self) -> None:
        if self.no_ptx:
            os.environ["KGEN_PTX"] = "0"


@dataclass(frozen=True)
class TargetOptions(DeviceOptions):
    target: Annotated[str | None, Option(help=_TARGET)] = None

    def resolve(self) -> tuple[Target, str | None]:
        """The target, and the identity under which its winners are stored if it is a real device."""
        if self.target is None:
            device = self.stream().device
            return device.target, device.identity
        if self.device is not None:
            raise ArgumentError(
                f"--target {self.target} and --device {self.device} both say what to plan for; keep one"
            )
        target, identity = find_target(self.target)
        if not self.no_ptx:
            return target, identity
        portable = target.without_ptx()
        return portable, identity and identity.removesuffix(target.architecture) + portable.architecture
