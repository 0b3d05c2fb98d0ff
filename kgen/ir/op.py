"""What every op has in common: its tensors, its text, and what a check needs to know about it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

from kgen.errors import ArgumentError, DTypeError, ShapeError, unknown
from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, Var, as_index, as_size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.notation import MAX_ELEMENTS, MAX_RANK, spell_attribute, spell_shape, spell_tensor
from kgen.ir.stage import Contraction, Point, Stage, Sweep, tensors_read
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const

PRECISIONS = ("float32", "tf32")
RESULT = Tensor.dense((), name="result")  # the default of an output field: "as `results()` gives it"


@dataclass(frozen=True, kw_only=True)
class Op(ABC):
    """A frozen dataclass of tensors and attributes. Each tensor takes its field's name."""

    name: ClassVar[str]
    writes_padding: ClassVar[bool] = False  # otherwise extra stages zero the padding of blocked outputs
    precision: str = "float32"
    deterministic: bool = False

    @abstractmethod
    def results(self) -> dict[str, Tensor]:
        """Check the inputs, and give each output as it is unless the caller supplies one."""

    @abstractmethod
    def lowerings(self) -> dict[str, Sequence[Stage]]:
        """Ways to compute the op, by name, the usual one first."""

    @abstractmethod
    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        """The outputs in float64, from the inputs and scalars by name, without using the IR."""

    def example_scalars(self) -> dict[str, float]:
        """Values of the run-time scalars to check and time with."""
        return {}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        """Test data for an input, from unit normal noise, or from small integers if `whole`.

        Results from normal noise should be of order one, which is the scale that errors are judged against.
        """
        return noise

    def example_range(self, name: str, whole: bool) -> tuple[int, int] | None:
        """For an integer input such as an index: the `low <= value < high` to draw its noise from."""
        return None

    def error_scale(self, name: str, expected: HostArray) -> float:
        """The size of an output's terms, if the example data can't make it one. Errors are judged against it."""
        return 1.0

    @property
    def depth(self) -> int:
        """The number of terms in the longest sum."""
        return 1

    @property
    def is_exact(self) -> bool:
        """Whether small integers give a result with no rounding before the store."""
        return False

    @property
    def sums_are_exact(self) -> bool:
        """Whether the long sums of small integers are exact, whatever rounding follows them."""
        return self.is_exact

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise ArgumentError(f"{self.name}: {unknown('precision', self.precision, PRECISIONS)}")
        self._name_tensors()
        for name, usual in self.results().items():
            given: Tensor = getattr(self, name)
            if given is RESULT:
                self.settle(name, replace(usual, name=name))
                _check_limits(self.name, getattr(self, name))
            elif given.shape != usual.shape:
                raise ShapeError(f"{self.name}: {name} has shape {given.shape}, but the result has shape {usual.shape}")
            elif given.dtype.is_float != usual.dtype.is_float and not self.converts:
                raise DTypeError(f"{self.name}: {name} is {given.dtype.value}, but the result is {usual.dtype.value}")
            elif given.layout.may_repeat:
                raise ShapeError(f"{self.name}: elements of {name} may share memory; pass an array without overlap")

    def _name_tensors(self) -> None:
        for field in fields(self):
            if isinstance(tensor := getattr(self, field.name), Tensor) and tensor is not RESULT:
                self.settle(field.name, replace(tensor, name=field.name))
                _check_limits(self.name, getattr(self, field.name))

    @property
    def accumulates(self) -> bool:
        """Whether the outputs keep their old contents, even where no stage reads them."""
        return False

    @property
    def converts(self) -> bool:
        """Whether an output may be an integer type where the usual one is a float, or the reverse."""
        return False

    def settle(self, name: str, value: object) -> None:
        """Put a field in its canonical form, while the op is being built."""
        object.__setattr__(self, name, value)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in given.items() if isinstance(value, Tensor) and value is not RESULT}

    @cached_property
    def outputs(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name in self.results()}

    @cached_property
    def inputs(self) -> dict[str, Tensor]:
        """The tensors whose contents matter on entry, which may include outputs."""
        written: set[str] = set()
        read_first = set(self.outputs if self.accumulates else ())
        for stage in self.stages():
            read_first |= {tensor.name for tensor in tensors_read(stage)} - written
            read_first |= {store.tensor.name for store in stage.stores if store.atomic} - written
            written |= {store.tensor.name for store in stage.stores}
        return {name: t for name, t in self.tensors.items() if name not in self.outputs or name in read_first}

    @cached_property
    def _lowered(self) -> dict[str, Sequence[Stage]]:
        padded = () if self.writes_padding else self.outputs.values()
        clearing = [sweep for tensor in padded for sweep in _padding_cleared(tensor)]
        return {name: [*stages, *clearing] for name, stages in self.lowerings().items()}

    @property
    def lowering_names(self) -> list[str]:
        return list(self._lowered)

    def stages(self, lowering: str | None = None) -> Sequence[Stage]:
        return self._lowered[lowering or self.lowering_names[0]]

    @property
    def plainer(self) -> Op | None:
        """The same product with less of an epilogue, whose winner may serve this one too."""
        return None

    @property
    def flops(self) -> int:
        """Twice the multiplications in the usual lowering's contractions."""
        total = 0
        for stage in self.stages():
            if isinstance(stage, Contraction):
                g, m, n, k = map(upper, stage.extents)
                total += 2 * g * m * n * k
        return total

    @cached_property
    def runtime_extents(self) -> dict[str, Var]:
        sizes = (size for tensor in self.tensors.values() for size in tensor.shape if isinstance(size, Index))
        return {a.name: a for size in sizes for monomial, _ in size.terms for a in monomial if isinstance(a, Var)}

    def bind(self, extents: dict[str, int]) -> Self:
        """This op with numbers for its run-time extents."""
        bound: dict[str, Any] = {name: replace(t, layout=t.layout.bind(extents)) for name, t in self.tensors.items()}
        for name, shape in self.shape_attributes.items():
            bound[name] = tuple(as_size(as_index(size).substitute(extents)) for size in shape)
        return replace(self, **bound)

    @property
    def shape_attributes(self) -> dict[str, tuple[Size, ...]]:
        """The attributes that give extents of an output, which may be left until run time like a tensor's."""
        return {}

    @property
    def dtype(self) -> DType:
        """The type of the first tensor, which the text form assumes for the other inputs."""
        return next(iter(self.tensors.values())).dtype

    def spelling(self) -> dict[str, str]:
        """The `key=value` pairs of the text form. Defaults are left out."""
        usual, pairs, shared = self.results(), {}, {field.name for field in fields(Op)}
        for field in sorted(fields(self), key=lambda field: field.name in shared):
            value = getattr(self, field.name)
            if field.name in usual:
                pairs[field.name] = spell_tensor(value, usual[field.name])
            elif isinstance(value, Tensor):
                details = spell_tensor(value, Tensor.dense(value.shape, self.dtype))
                pairs[field.name] = "" if value is RESULT else f"{spell_shape(value.shape)}:{details}".rstrip(":")
            elif value is not None and (field.default is MISSING or value != field.default):
                pairs[field.name] = spell_attribute(value)
        pairs["dtype"] = "" if self.dtype is DType.F32 else str(self.dtype)
        return {key: value for key, value in pairs.items() if value}

    shorthand_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def expand(cls, pairs: dict[str, str]) -> dict[str, str]:
        """Turn the op's own shorthand into one pair per field: the inverse of what `spelling` adds."""
        return pairs

    @cached_property
    def text(self) -> str:
        """The CLI argument, the line in a workload file and the cache key."""
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.spelling().items())])

    def __str__(self) -> str:
        return self.text


def _padding_cleared(tensor: Tensor) -> Iterator[Sweep]:
    """One sweep for each padded axis, over the slab that the sweeps before it leave."""
    shape, padded = tensor.shape, tensor.layout.padded_shape

    def clear(axis: int, at: Point) -> Store:
        return tensor.store(*at[:axis], at[axis] + shape[axis], *at[axis + 1 :], value=Const(tensor.dtype.compute, 0))

    for axis in range(tensor.rank):
        if padded[axis] != shape[axis]:
            yield Sweep.map((*shape[:axis], padded[axis] - shape[axis], *padded[axis + 1 :]), partial(clear, axis))


def _check_limits(op: str, tensor: Tensor) -> None:
    if tensor.rank > MAX_RANK:
        raise ShapeError(f"{op}: {tensor.name} has {tensor.rank} axes; the limit is {MAX_RANK}")
    if max(upper(tensor.size), upper(tensor.layout.span)) > MAX_ELEMENTS:
        raise ShapeError(f"{op}: {tensor.name} of shape {tensor.shape} covers more than the limit of 2**48 elements")
