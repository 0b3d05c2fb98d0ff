"""Build the config that an op gets, without a search."""

import logging
import warnings
from dataclasses import replace
from functools import partial
from itertools import chain

from kgen.autotune.choice import Choice, choose
from kgen.autotune.winners import winners
from kgen.errors import BuildError, CacheWarning, CheckError, ConfigError, LaunchError
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.runtime.build import fingerprint
from kgen.runtime.device import Device
from kgen.runtime.executable import Executable
from kgen.runtime.fallback import Resilient, simpler_plans
from kgen.runtime.stream import Stream
from kgen.schedules.planner import Pins, planner
from kgen.verify.trial import Trial

_said: set[object] = set()


def prepare(op: Op, stream: Stream, pins: Pins = None) -> tuple[Executable, Choice]:
    """A pinned config works or raises. Any other gives way to simpler ones if the driver refuses it."""
    device = stream.device
    choice = choose(op, device.target, device.identity, pins)
    plan, simpler = planner(op, device.target).plan(choice.config), simpler_plans(op, device.target)
    if choice.origin == "pinned":
        return Executable(plan, stream), choice
    if choice.winner and choice.winner.checked != (current := fingerprint(plan, device)):
        try:  # it was imported, or the driver or kgen has changed since it won
            Trial(op, stream).check(Executable(plan, stream))
            winners.save(replace(choice.winner, config=choice.config, checked=current))
        except (BuildError, CheckError, ConfigError, LaunchError, MemoryError) as refusal:  # a check needs more room
            _report(op, device, choice, plan := next(simpler), refusal)
            choice = Choice(plan.config, "default")
    executable = Resilient(op, stream, chain([plan], simpler), partial(_report, op, device, choice))
    return executable, choice if executable.plan is plan else Choice(executable.plan.config, "default")


def _report(op: Op, device: Device, choice: Choice, plan: Plan, refusal: Exception) -> None:
    """A driver that refuses a family refuses it for many problems, so only the first gets a warning."""
    message = f"using '{plan.config}' in place of the {choice.origin} config: {refusal}"
    logging.getLogger("kgen").info(message)
    if choice.origin == "nearest" and plan.config == planner(op, device.target).complete():
        return
    if choice.winner:
        warnings.warn(f"kgen: {message}\n'kgen tune --retune' replaces a winner", CacheWarning, stacklevel=2)
    elif (topic := (device, device.target, choice.config.get("family"))) not in _said:
        _said.add(topic)
        warnings.warn(f"kgen: {message}", RuntimeWarning, stacklevel=2)
