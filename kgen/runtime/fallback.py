"""An executable that gives way to ever simpler plans while the driver refuses to build or launch them."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kgen.errors import BuildError, ConfigError, Error, LaunchError
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.ir.target import Target
from kgen.runtime.array import Array, private_copy
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Event, Stream
from kgen.schedules.planner import planner


def simpler_plans(op: Op, target: Target) -> Iterator[Plan]:
    """The default, the other families, and last a plan with no barriers, local memory or extensions."""
    plans = planner(op, target)
    yield from map(plans.plan, plans.fallbacks())
    yield planner(op, replace(target.without_ptx(), max_group_size=1, local_bytes=0, prefetches=False)).plan()


class Resilient(Executable):
    """`on_fallback` gets the plan that ran and the first refusal. Once a plan has run, it stays."""

    def __init__(
        self,
        op: Op,
        stream: Stream,
        plans: Iterator[Plan],
        on_fallback: Callable[[Plan, Error], object] = lambda *_: None,
    ) -> None:
        self._op, self._plans, self._on_fallback = op, plans, on_fallback
        self._refused: dict[str, Error] = {}
        self._first_run, self._has_run = threading.Lock(), False
        self._build_next(stream)

    def run(
        self,
        stream: Stream,
        arrays: Mapping[str, Array],
        scalars: Mapping[str, Any],
        written: Sequence[Array],
        scratch: Mapping[str, Array] | None = None,
    ) -> Event | None:
        if self._has_run:
            return super().run(stream, arrays, scalars, written, scratch)
        with self._first_run:
            while not self._has_run:
                saved = [(arrays[name], private_copy(arrays[name], stream)) for name in self._changed_early()]
                try:
                    event = super().run(stream, arrays, scalars, written, scratch)
                except LaunchError as refusal:
                    stream.finish()
                    for array, copy in saved:
                        array.copy_from(copy)
                    self._refused[self.plan.code], scratch = refusal, None
                    self._build_next(stream)
                else:
                    self._has_run = True
                    if self._refused:
                        self._on_fallback(self.plan, next(iter(self._refused.values())))
                    return event
        return super().run(stream, arrays, scalars, written)

    def _changed_early(self) -> set[str]:
        """The tensors that a plan could have updated by the time that one of its later launches is refused."""
        used = {argument.name for launch in self.plan.launches[:-1] for argument in launch.arguments}
        return used & self._op.inputs.keys() & self._op.outputs.keys()

    def _build_next(self, stream: Stream) -> None:
        for plan in self._plans:
            if plan.code not in self._refused:
                try:
                    return super().__init__(plan, stream)
                except (BuildError, ConfigError) as refusal:
                    self._refused[plan.code] = refusal
        raise next(iter(self._refused.values()))
