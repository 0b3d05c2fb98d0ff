"""What a call keeps for the next one like it: the op and its built kernels."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from kgen.api.late import Late
from kgen.api.tuning import Session, session
from kgen.api.varying import calls_before_own_kernel, changing_sizes, general_form
from kgen.autotune.prepare import prepare
from kgen.autotune.winners import shipped, winners
from kgen.errors import ArgumentError, DeviceError, DTypeError, Error
from kgen.ir.config import Config
from kgen.ir.fused import Fused
from kgen.ir.general import generalised
from kgen.ir.in_place import in_place, may_overwrite
from kgen.ir.index import NotLiteralError
from kgen.ir.interpret import evaluate
from kgen.ir.op import Op
from kgen.ir.target import Target
from kgen.ir.tensor import Tensor
from kgen.ops.broadcasting import Broadcasting
from kgen.ops.indexed import Indexed
from kgen.runtime.device import Device
from kgen.runtime.executable import Executable
from kgen.runtime.fallback import Resilient, simpler_plans
from kgen.runtime.stream import Stream
from kgen.schedules.planner import Pins, planner

Aliases: TypeAlias = tuple[tuple[str, str | None], ...]
_log = logging.getLogger("kgen")


class Kernels:
    """An op's built plan, and its variants that work in place."""

    def __init__(self, op: Op, stream: Stream, config: Pins = None) -> None:
        self.op, self._stream = op, stream
        self.executable, choice = prepare(op, stream, config)
        self._is_pinned = bool(config)
        source = f" (tuned for {choice.neighbour})" if choice.neighbour else ""
        _log.info("%s on %s runs the %s config: %s%s", op, stream.device, choice.origin, choice.config, source)
        self._variants: dict[Aliases, tuple[Executable, dict[str, str]]] = {}

    def overwriting(self, overwritten: Mapping[str, str | None]) -> tuple[Executable, Mapping[str, str]]:
        """The kernels for inputs that results overwrite, and those of the inputs that then need no copy."""
        key = tuple(overwritten.items())
        if key not in self._variants:
            config, executable = self.executable.plan.config, self.executable
            stages = self.op.stages(str(config.get("lowering", "")))
            kept = {name: result for name, result in key if result and may_overwrite(stages, name, result)}
            if kept:
                op, target = in_place(self.op, kept), self._stream.device.target
                simpler = () if self._is_pinned else simpler_plans(op, target)
                alike = (plan for plan in simpler if plan.config.get("lowering") == config.get("lowering"))
                executable = Resilient(op, self._stream, chain([planner(op, target).plan(config)], alike))
            self._variants[key] = executable, kept
        return self._variants[key]


class Prepared:
    """While it has `extents`, it shares `kernels` with other shapes and passes them those as arguments."""

    def __init__(self, op: Op, stream: Stream, config: Pins) -> None:
        self.op, self._stream = op, stream
        self.results = results_of(op)
        self.index_ranges = op.index_ranges() if isinstance(op, Indexed) else {}
        self.number_types = op.number_types if isinstance(op, Broadcasting) else {}
        shared = None if config else _shared(op, stream)
        self.kernels, self.extents = shared or (Kernels(op, stream, config), {})
        self._calls_left = calls_before_own_kernel(op, stream.device.target) if shared else 0

    def count_shared_call(self) -> None:
        self._calls_left = left = self._calls_left - 1
        if left == -1:
            self.kernels = Kernels(self.op, self._stream)
            self.extents = {}  # last, as a call on another thread reads these first


def _shared(op: Op, stream: Stream) -> tuple[Kernels, dict[str, int]] | None:
    """A deterministic call gets none, since its bits would then depend on the calls before it."""
    device, target = stream.device, stream.device.target
    if op.deterministic or not all(tensor.size for tensor in op.tensors.values()):
        return None
    general = general_form(op, target)
    if not general or _has_winner(op, device):
        return None
    kernels = _general_kernels(general.op, stream, target, winners.changes)
    if kernels and all(evaluate(launch.groups, general.extents) > 0 for launch in kernels.executable.plan.launches):
        return kernels, general.extents
    return None


def _has_winner(op: Op, device: Device) -> bool:
    return bool(winners.load(op.text, device.identity)) or op.text in shipped(device.target.architecture)


def needs_a_build_per_shape(op: Op, device: Device) -> bool:
    """Whether its sizes keep changing, and can't be left until run time."""
    groups = not (op.deterministic or session.get()) and changing_sizes(op, device.target)
    return bool(groups and not generalised(op, groups) and not _has_winner(op, device))


@lru_cache(maxsize=256)
def _general_kernels(op: Op, stream: Stream, target: Target, store_changes: int) -> Kernels | None:
    try:
        return Kernels(op, stream)
    except (Error, NotLiteralError) as refusal:
        _log.info("each shape of %s gets a build of its own: %s", op, refusal)
        return None


def problem(op_type: type[Op], tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> Op:
    return _problem(op_type, *_key(op_type, tensors, settings))


def prepared(
    op_type: type[Op], tensors: Mapping[str, Tensor], settings: Mapping[str, Any], config: Pins, stream: Stream
) -> Prepared:
    return _prepared_call(op_type, *_key(op_type, tensors, settings), *_context(config, stream))


def prepared_op(op: Op, config: Pins, stream: Stream, may_tune: bool) -> Prepared:
    pins, _, tuner, *key = _context(config, stream)
    return _prepared(op, pins, stream, tuner if may_tune else None, *key)


def results_of(op: Op) -> dict[str, Tensor]:
    return {name: replace(tensor, name="") for name, tensor in op.outputs.items()}


def _key(op_type: type[Op], tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The fields' names, their values, and the values' types, since 1, 1.0 and True are equal."""
    values = tuple(settings.values())
    kinds: tuple[Any, ...] = tuple(map(type, values))
    if not _PLAIN.issuperset(kinds):
        values = tuple(_frozen(op_type.name, name, value) for name, value in settings.items())
        kinds = _kinds(values)
    return (*tensors, *settings), (*tensors.values(), *values), kinds


def _context(config: Pins, stream: Stream) -> tuple[Config | str | None, Stream, Session | None, Target, int]:
    pins = config if config is None or isinstance(config, str) else Config.of(config)
    return pins, stream, session.get(), stream.device.target, winners.changes


@lru_cache(maxsize=1024)
def _problem(op_type: type[Op], names: tuple[str, ...], values: tuple[Any, ...], kinds: tuple[Any, ...]) -> Op:
    if absent := [field.name for field in fields(op_type) if field.default is MISSING and field.name not in names]:
        raise DTypeError(f"{op_type.name}: {absent[0]} is None; pass an array")
    op = op_type(**dict(zip(names, values, strict=True)))
    if missing := [name for name in op.inputs if name not in names]:
        raise ArgumentError(f"{op.name}: {missing[0]} is read as well as written; pass {missing[0]}=")
    return op


@lru_cache(maxsize=1024)
def _prepared_call(op_type: type[Op], names: Any, values: Any, kinds: Any, *context: Any) -> Prepared:
    """A repeated call then hashes no op."""
    return _prepared(_problem(op_type, names, values, kinds), *context)


@lru_cache(maxsize=1024)
def _prepared(op: Op, config: Config | str | None, stream: Stream, tuner: Session | None, *key: object) -> Prepared:
    for tensor in op.tensors.values():
        stream.require_room(int(tensor.bytes))
    if tuner and not config and any(tensor.size for tensor in op.outputs.values()):
        try:
            tuner.meet(op, stream)
        except DeviceError as error:
            if not isinstance(op, Fused):
                raise
            # Its test data may leave a later member's domain, as a logarithm's, and then no config passes.
            warnings.warn(f"kgen: not tuning: {error}", RuntimeWarning, stacklevel=2)
    return Prepared(op, stream, config)


_PLAIN = frozenset([int, bool, float, str, type(None)])


def _frozen(op: str, name: str, value: Any) -> Any:
    """Lists and arrays as tuples, so that they can be part of a key."""
    value = value.tolist() if isinstance(value, np.ndarray) else value.fixed() if isinstance(value, Late) else value
    if isinstance(value, list | tuple):
        return tuple(part if type(part) in _PLAIN else _frozen(op, name, part) for part in value)
    if type(value).__hash__ is None:
        raise DTypeError(f"{op}: {name} takes a number, a name or a sequence of numbers, not {value!r}")
    return value


def _kinds(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(_kinds(value) if type(value) is tuple else type(value) for value in values)
