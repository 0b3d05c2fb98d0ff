"""A product that has no winner runs with that of the same product under a plainer epilogue."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kgen.autotune.choice import Choice, choose
from kgen.errors import ConfigError
from kgen.ir.fused import Fused
from kgen.ir.op import Op
from kgen.ops.products import ForwardProduct, ProductOp
from kgen.runtime.device import Device
from kgen.schedules.planner import planner


def borrowed(op: Op, device: Device) -> Choice | None:
    relatives = list(_plainer(op))
    if not relatives or choose(op, device.target, device.identity).origin != "default":
        return None
    for relative in relatives:
        theirs = choose(relative, device.target, device.identity)
        if theirs.origin != "default" and (theirs.winner is None or theirs.winner.checked):
            with suppress(ConfigError):
                config = planner(op, device.target).complete(theirs.config)
                return Choice(config, "nearest", neighbour=theirs.neighbour or relative.text)
    return None


def _plainer(op: Op) -> Iterator[Op]:
    anchor = op.anchor if isinstance(op, Fused) else op
    if anchor is not op and isinstance(anchor, ProductOp):
        yield anchor
    if isinstance(anchor, ForwardProduct) and not anchor.is_8_bit:
        bare = replace(anchor, bias=None, activation="identity")  # type: ignore[call-arg]
        yield from [bare] * (bare != anchor)
