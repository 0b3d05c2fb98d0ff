"""All that it takes to run an op: source, launches and scratch memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from kgen.ir.config import Config
from kgen.ir.dtype import DType
from kgen.ir.index import Size
from kgen.ir.tensor import Tensor


class Argument(NamedTuple):
    """A tensor's buffer, its offset there in elements, or a run-time scalar or extent."""

    kind: Literal["buffer", "offset", "scalar"]
    name: str
    dtype: DType


@dataclass(frozen=True)
class Launch:
    """A one-dimensional launch of `groups` work-groups."""

    kernel: str
    groups: Size
    group_size: int
    arguments: tuple[Argument, ...]
    written: frozenset[str]  # the buffers that it may change


@dataclass(frozen=True)
class Plan:
    """Launches run in order, and scratch memory holds nothing from one run to the next."""

    problem: str
    config: Config
    header: str  # comments on the problem, the config and how to launch
    code: str
    launches: tuple[Launch, ...]
    scratch: tuple[Tensor, ...]

    @property
    def source(self) -> str:
        return f"{self.header}\n{self.code}"
