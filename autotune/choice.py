"""Which config an op gets when nobody asks for a search."""

from dataclasses import dataclass

from kgen.autotune.winners import Winner, shipped, winners
from kgen.errors import ConfigError
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.target import Target
from kgen.schedules.planner import Pins, planner
from kgen.storage import warn_once


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: str  # pinned, winner, shipped or default
    winner: Winner | None = None


def choose(op: Op, target: Target, device: str | None = None, pins: Pins = None) -> Choice:
    """The first of: the pinned config, the user's winner for the device so named, a shipped winner, the estimate."""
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
    return Choice(plans.complete(), "default")
