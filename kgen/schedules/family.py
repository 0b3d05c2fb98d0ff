"""What the planner and the tuner ask of a kernel family."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Generic, TypeAlias, TypeVar

from kgen.codegen.module import Module
from kgen.errors import ConfigError
from kgen.ir.config import Setting, Settings
from kgen.ir.stage import Contraction, Sweep
from kgen.ir.target import Target

Space: TypeAlias = dict[str, tuple[Setting, ...]]
StageType = TypeVar("StageType", Contraction, Sweep)


class Family(ABC, Generic[StageType]):
    """A way to schedule one stage on one target."""

    name: ClassVar[str]

    def __init__(
        self, stage: StageType, target: Target, precision: str = "float32", deterministic: bool = False
    ) -> None:
        self.stage: StageType = stage
        self.target, self.precision, self.deterministic = target, precision, deterministic

    def declines(self) -> str | None:
        """Why the family can't take this stage, if it can't."""
        return None

    @property
    @abstractmethod
    def priority(self) -> int:
        """The family with the highest priority is the default, and gets most of the tuner's time."""

    @abstractmethod
    def space(self) -> Space:
        """Each parameter's values, in order. Not every combination is legal."""

    @abstractmethod
    def proposals(self) -> Iterator[Settings]:
        """Complete settings that are likely to be fast, best guess first. Some may be illegal."""

    @abstractmethod
    def check(self, settings: Settings) -> None:
        """Raise a ConfigError if the stage or the target rules the settings out."""

    @abstractmethod
    def emit(self, settings: Settings, module: Module) -> None:
        """Add the stage's kernels, for settings that passed `check`."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise ConfigError(complaint)


def require_group_size(size: int, target: Target, fix: str) -> None:
    require(
        size <= target.max_group_size,
        f"it needs work-groups of {size}, but {target.name} allows {target.max_group_size}; {fix}",
    )


def require_local_bytes(needed: int, available: int, target: Target, fix: str) -> None:
    require(needed <= available, f"it needs {needed} bytes of local memory, but {target.name} has {available}; {fix}")


def powers_of_two(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in range(low.bit_length() - 1, high.bit_length()))


def power_at_least(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def power_at_most(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
