"""Which config an op gets when nobody asks for a search."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from kgen.autotune.nearest import neighbours
from kgen.autotune.winners import Winner, shipped, winners
from kgen.errors import ConfigError
from kgen.ir.config import Config
from kgen.ir.index import upper
from kgen.ir.op import Op
from kgen.ir.target import Target
from kgen.ir.tensor import Tensor
from kgen.schedules.planner import Pins, Planner, planner
from kgen.storage import warn_once

_NEAR = 0.75  # doublings over all sizes; one whole doubling often changes the best tile
_NEIGHBOURS = 3
_LIKELY_TILES = 3  # a tile that just filled the device at one size may leave it half idle at the next
_SMALL_BYTES = 64 << 20


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: str  # pinned, winner, shipped, nearest or default
    winner: Winner | None = None
    neighbour: str | None = None  # the problem that a nearest config was tuned for


def choose(op: Op, target: Target, device: str | None = None, pins: Pins = None) -> Choice:
    """The first of: the pins, the user's winner for that device, a shipped one, a near problem's, the estimate."""
    plans = planner(op, target)
    if pins:
        return Choice(plans.complete(pins), "pinned")
    if device and (winner := winners.load(op.text, device)):
        try:
            return Choice(plans.complete(winner.config), "winner", winner)
        except ConfigError as error:
            warn_once(winners.path(op.text, device), f"ignoring a stored winner: {error}")
    if found := shipped(target.architecture).get(op.text):
        try:
            return Choice(plans.complete(found.config), "shipped")
        except ConfigError:  # this driver offers less than the one that it was tuned on
            pass
    for distance, near in neighbours(op, target, device, _NEIGHBOURS):
        if distance > _NEAR:
            break
        with suppress(ConfigError):
            config = plans.adapted(near.config)
            if plans.rank(config) < _LIKELY_TILES and _has_modest_scratch(plans, config):
                return Choice(config, "nearest", neighbour=near.problem)
    if (plainer := op.plainer) and (theirs := choose(plainer, target, device)).origin != "default":
        with suppress(ConfigError):
            config = plans.complete(theirs.config)
            if (theirs.winner is None or theirs.winner.checked) and _has_modest_scratch(plans, config):
                return Choice(config, "nearest", neighbour=theirs.neighbour or plainer.text)
    return Choice(plans.complete(), "default")


def _has_modest_scratch(plans: Planner, config: Config) -> bool:
    """Whether no scratch buffer is larger than one that the call would need anyway."""
    largest = _largest(plans.plan(config).scratch)
    limit = max(_SMALL_BYTES, _largest(plans.op.tensors.values()))
    return largest <= limit or largest <= _largest(plans.plan().scratch)


def _largest(tensors: Iterable[Tensor]) -> int:
    return max((upper(tensor.bytes) for tensor in tensors), default=0)
