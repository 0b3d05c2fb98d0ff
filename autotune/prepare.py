"""Build the config that an op gets, without a search."""

import warnings
from contextlib import suppress
from dataclasses import replace

from kgen.autotune.choice import Choice, choose
from kgen.autotune.winners import winners
from kgen.errors import BuildError, CacheWarning, CheckError, ConfigError
from kgen.ir.op import Op
from kgen.runtime.build import fingerprint
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Stream
from kgen.schedules.planner import Pins, planner
from kgen.verify.trial import Trial


def prepare(op: Op, stream: Stream, pins: Pins = None) -> tuple[Executable, Choice]:
    """A pinned config works or raises. Any other gives way to simpler ones if the driver refuses it."""
    device = stream.device
    plans, choice = planner(op, device.target), choose(op, device.target, device.identity, pins)
    try:
        executable = Executable(plans.plan(choice.config), stream)
        if choice.winner and choice.winner.checked != (current := fingerprint(executable.plan, device)):
            Trial(op, stream).check(executable)  # the driver or kgen has changed since it won
            winners.save(replace(choice.winner, config=choice.config, checked=current))
        return executable, choice
    except (BuildError, ConfigError, CheckError) as refusal:
        if choice.origin == "pinned":
            raise
        for config in dict.fromkeys(config for config in plans.fallbacks() if config != choice.config):
            with suppress(BuildError, ConfigError):
                executable = Executable(plans.plan(config), stream)
                category = CacheWarning if choice.winner else RuntimeWarning
                warnings.warn(
                    f"kgen: using '{config}' in place of the {choice.origin} config: {refusal}", category, stacklevel=2
                )
                return executable, Choice(config, "default")
        raise
