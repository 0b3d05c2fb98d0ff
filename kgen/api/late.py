"""Numbers that change between the replays of a trace, and the tape that works them out again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Slot(NamedTuple):
    number: int


class Tape:
    """Slots hold the given numbers, and then each formula's result."""

    def __init__(self, given: Sequence[Any]) -> None:
        self.given = [_late(self, slot, value) for slot, value in enumerate(given)]
        self._formulas: dict[tuple[Any, ...], Late] = {}
        self._relied_on: dict[int, Any] = {}

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Late:
        operands = tuple(_Slot(a.slot) if isinstance(a, Late) else a for a in arguments)
        key = function, operands, repr(operands)  # 1 equals 1.0, and 0.0 equals -0.0
        if key not in self._formulas:
            value = function(*(a.value if isinstance(a, Late) else a for a in arguments))
            self._formulas[key] = _late(self, len(self.given) + len(self._formulas), value)
        return self._formulas[key]

    def rely_on(self, late: Late) -> Any:
        """Its present value. The trace then holds only for as long as that stays the same."""
        result = self.apply(_same, late)
        return self._relied_on.setdefault(result.slot, result.value)

    def evaluate(self, given: Sequence[Any]) -> list[Any] | None:
        """Every slot's value, or None if the function would go another way with these numbers."""
        values = list(given)
        for slot, (function, operands, _) in enumerate(self._formulas, len(values)):
            values.append(function(*[values[a.number] if type(a) is _Slot else a for a in operands]))
            if function is _same and repr(values[slot]) != repr(self._relied_on[slot]):
                return None
        return values


class Late:
    """Arithmetic gives another such number. Anything that needs the value ties the trace to its outcome."""

    __array_ufunc__ = None  # NumPy's scalars then defer to the reflected operators

    def __init__(self, tape: Tape, slot: int, value: Any) -> None:
        self.tape, self.slot, self.value = tape, slot, value

    def fixed(self) -> Any:
        return self.tape.rely_on(self)

    def __round__(self, digits: int | None = None) -> Late:
        return self.tape.apply(round, self, digits)

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


class LateInteger(Late):
    def __index__(self) -> int:
        return int(self.fixed())


def _same(value: Any) -> Any:
    return value


def _late(tape: Tape, slot: int, value: Any) -> Late:
    return (LateInteger if isinstance(value, Integral) else Late)(tape, slot, value)


def _method(function: Callable[..., Any], reflected: bool = False, decides: bool = False) -> Callable[..., Any]:
    def method(self: Late, *others: Any) -> Any:
        if not all(isinstance(other, Real) for other in others):
            return NotImplemented
        result = self.tape.apply(function, *((*others, self) if reflected else (self, *others)))
        return result.fixed() if decides else result

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
    setattr(Late, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(Late, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("neg", "pos", "abs"):
    setattr(Late, f"__{_name}__", _method(getattr(operator, _name)))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Late, f"__{_name}__", _method(getattr(operator, _name), decides=True))
for _type in (bool, int, float):
    setattr(Late, f"__{_type.__name__}__", _method(_type, decides=True))
Real.register(Late)
Integral.register(LateInteger)


def deferrable(check: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A check of a scalar that passes a late one through, and is then repeated on each replay."""

    @wraps(check)
    def checked(*arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Late):
                return argument.tape.apply(check, *arguments)
        return check(*arguments)  # type: ignore[call-arg]

    return checked  # type: ignore[return-value]
