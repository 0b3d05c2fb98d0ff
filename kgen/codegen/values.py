"""Values as C expressions."""

from collections import Counter
from collections.abc import Iterable

from kgen.codegen import memory
from kgen.codegen.indices import IndexWriter
from kgen.codegen.runs import Run, find_runs
from kgen.codegen.signature import Signature
from kgen.codegen.spelling import C_TYPES, INFIX, PREFIX, TIGHTNESS, component, constant, operand, register_type, term
from kgen.ir.access import LANE, holds_between_ends, is_aligned, lanes, looks_up
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Lookup, maximum, minimum
from kgen.ir.value import Apply, Const, FromIndex, Load, Scalar, Slot, Value, nodes

_LONGEST = 100  # characters, past which an expression gets a name


class ValueWriter:
    """Spells values for one scope. A value that depends on the lane is spelt as a vector of `width`.

    Declarations of shared values gather in `lines`, and those of indices in `indices.lines`, which go first.
    """

    def __init__(self, signature: Signature, width: int, merges: bool = False) -> None:
        self.signature, self.width, self._merges = signature, width, merges
        self.indices = IndexWriter(signature, width, self._looked_up)
        self.lines: list[str] = []
        self._names: dict[Value | Run | Index, str] = {}
        self._shared: set[Value] = set()
        self._runs: dict[Value, tuple[Run, int]] = {}

    def forget(self) -> None:
        """Memory and slots may have changed, so nothing that is named can be used again."""
        self._names = {}

    def expect(self, values: Iterable[Value]) -> None:
        """Announce the values to come, so that the parts which they use twice get a name."""
        roots = list(values)
        uses = Counter([*roots, *(part for node in nodes(roots) for part in node.operands)])
        self._shared = {node for node, count in uses.items() if count > 1}
        if self._merges:
            self._runs = find_runs([n for n in uses if isinstance(n, Load)], self.width, self.signature.target.is_cpu)

    def hold(self, value: Value, name: str) -> None:
        declaration = f"const {register_type(value.dtype, self._width(value))} " if name.isidentifier() else ""
        text = self._names.get(value) or self._spell(value)
        self.lines.append(f"{declaration}{name} = {text};")
        self._names[value] = name

    def full(self, value: Value) -> str:
        """The value at this scope's width, repeated if it is the same in every lane."""
        text = self.expression(value)
        if self.width == 1 or LANE in value.variables:
            return text
        return (
            f"({register_type(value.dtype, self.width)})({f'-{operand(text)}' if value.dtype is DType.BOOL else text})"
        )

    def expression(self, value: Value) -> str:
        if value in self._names:
            return self._names[value]
        text = self._spell(value)
        is_long = self._merges and len(text) > _LONGEST
        if (value in self._shared or is_long) and isinstance(value, Apply | Load):
            text = self._names[value] = self.declare(text, register_type(value.dtype, self._width(value)))
        return text

    def declare(self, text: str, c_type: str) -> str:
        if text.isidentifier():
            return text
        name = self.signature.fresh("v")
        self.lines.append(f"const {c_type} {name} = {text};")
        return name

    def ends(self, condition: Index) -> Index:
        return condition.substitute({LANE: 0}) & condition.substitute({LANE: self.width - 1})

    def is_run(self, offset: Index) -> str:
        """A run-time test that the lanes' addresses follow one another. It is often the same for a whole loop."""
        varying = self.indices.named(offset.split(LANE)[0])
        return f"all({varying} - {self.indices.named(lanes(self.width))} == {component(varying, 0)})"

    def _width(self, value: Value) -> int:
        return self.width if LANE in value.variables else 1

    def _spell(self, value: Value) -> str:
        width = self._width(value)
        if width > 1 and not isinstance(value, Slot) and _needs_lanes_apart(value):
            return self._by_lane(value)
        match value:
            case Const():
                return constant(value.number, value.dtype)
            case Scalar():
                return self.signature.scalar(value.name, value.dtype)
            case Slot(lane=lane) if lane is not None and not lane.terms:
                return f"{'-' if value.dtype is DType.BOOL else ''}{component(value.name, lane.constant)}"
            case Slot():
                return value.name
            case FromIndex(dtype=DType.BOOL):
                return self.indices.mask(value.index) if width > 1 else self.indices.condition(value.index)
            case FromIndex():
                text = self.indices.expression(value.index)
                is_int = value.dtype is DType.S32 and self.signature.index_type == "int" and width > 1
                return text if is_int else f"convert_{register_type(value.dtype, width)}({text})"
            case Load() if value in self._runs:
                return component(self._run(self._runs[value][0]), self._runs[value][1])
            case Load():
                return self._vector_load(value) if width > 1 else self._guarded(value, value.offset, 1)
        assert isinstance(value, Apply)
        return self._application(value, width)

    def _application(self, value: Apply, width: int) -> str:
        function, result = value.function, register_type(value.dtype, width)
        spell = self.full if width > 1 else self.expression
        if function == "where":
            test, chosen, otherwise = value.arguments
            branches = (_side(branch, spell(branch), 0) for branch in (chosen, otherwise))
            return f"{_side(test, self.expression(test), 0)} ? {' : '.join(branches)}"
        if function in INFIX:
            # C widens a scalar by itself, but a truth needs its sign changed and a shift its left side whole.
            is_plain = value.arguments[0].dtype is not DType.BOOL and function not in ("shl", "shr")
            tightness = TIGHTNESS.get(function, max(TIGHTNESS.values()) + 1)
            bounds = (max(tightness - 1, 1), tightness)
            left, right = (
                _side(x, (self.expression if is_plain else spell)(x), bound)
                for x, bound in zip(value.arguments, bounds, strict=True)
            )
            return f"{left} {INFIX[function]} {right}"
        arguments = [spell(argument) for argument in value.arguments]
        if function in PREFIX:
            return PREFIX[function] + operand(arguments[0])
        if function == "abs":
            return f"fabs({arguments[0]})" if value.dtype.is_float else f"as_{result}(abs({arguments[0]}))"
        if function in ("exp", "erf") and width > 1 and self.signature.target.is_cpu:
            return f"{self.signature.helper(f'inline_{function}', width)}({arguments[0]})"
        saturates = function == "cast" and value.arguments[0].dtype.is_float
        name = {"cast": f"convert_{result}{'_sat' * saturates}", "bitcast": f"as_{result}"}.get(function, function)
        return f"{name}({', '.join(arguments)})"

    def _by_lane(self, value: Value) -> str:
        parts = ", ".join(self.expression(value.substitute({LANE: lane})) for lane in range(self.width))
        return f"{'-' if value.dtype is DType.BOOL else ''}({register_type(value.dtype, self.width)})({parts})"

    def _pointer(self, load: Load) -> str:
        name = self.signature.pointer(load.tensor)
        return name if load.stored is load.tensor.dtype else f"((__global const {C_TYPES[load.stored]} *){name})"

    def _read(self, load: Load, first: Index, width: int, when: str = "") -> str:
        # A buffer over host memory has only its elements' alignment, and CPUs lose nothing by assuming no more.
        aligned = width > 1 and not self.signature.target.is_cpu and is_aligned(load, first, width)
        at = self.indices.address(first)
        return memory.read(self.signature, self._pointer(load), at, load.stored, width, aligned, when)

    def _guarded(self, load: Load, first: Index, width: int) -> str:
        """Adjacent elements under a guard that is the same for all of them."""
        if load.guard == ALWAYS:
            return self._read(load, first, width)
        condition = self.indices.condition(load.guard)
        if load.fill is Const(load.dtype, 0):
            return self._read(load, first, width, condition)
        fill = self.expression(load.fill)
        fill = fill if width == 1 else f"({register_type(load.dtype, width)})({'-' * (load.dtype is DType.BOOL)}{fill})"
        return f"{condition} ? {self._read(load, first, width)} : {fill}"

    def _run(self, run: Run) -> str:
        if run not in self._names:
            text = self._guarded(run.first, run.first.offset, run.length)
            self._names[run] = self.declare(text, register_type(run.first.dtype, run.length))
        return self._names[run]

    def _vector_load(self, load: Load) -> str:
        first, is_cpu = load.offset.substitute({LANE: 0}), self.signature.target.is_cpu
        step = load.offset.stride(LANE)
        if self._runs:
            places = [self._runs.get(load.substitute({LANE: lane})) for lane in range(self.width)]
            if places[0] and places == [(places[0][0], lane) for lane in range(places[0][0].length)]:
                return self._run(places[0][0])
            if any(places) and (not is_cpu or all(places)):
                return self._by_lane(load)
        if step == 1 and LANE not in load.guard.variables:
            return self._guarded(load, first, self.width)
        if not is_cpu:
            if step != 1 or not holds_between_ends(load.guard) or not is_aligned(load, first, self.width):
                return self._by_lane(load)
            whole = self._read(load, first, self.width)
            return f"{self.indices.condition(self.ends(load.guard))} ? {whole}\n: {self._by_lane(load)}"
        if step == 0:
            return self._by_lane(load)
        if step in (1, 2) and load.stored is load.tensor.dtype and load.stored is not DType.BOOL:
            return self._masked(load, first, int(step))
        return self._probably_contiguous(load, first) if step in (None, 1) else self._gathered(load)

    def _masked(self, load: Load, first: Index, step: int) -> str:
        """Read whole vectors, and drop the lanes that aren't wanted."""
        whole = self._read(load, first, self.width)
        if step == 2:  # the second vector ends on the last element, so that it reads nothing past it
            rest = self._read(load, first + self.width - 1, self.width)
            whole = f"({register_type(load.dtype, self.width)})({operand(whole)}.even, {operand(rest)}.odd)"
        if load.guard == ALWAYS:
            return whole
        if LANE not in load.guard.variables:
            return f"{self.indices.condition(load.guard)} ? {whole} : {self.full(load.fill)}"
        mask = self._mask(load.guard)
        some = memory.read_some(
            self.signature, self._pointer(load), self.indices.address(first), step, mask, load.stored, self.width
        )
        test = self._may_read(load, first, step * (self.width - 1) + 1, mask)
        return f"{mask} ? {operand(_choice([test], whole, some))} : {self.full(load.fill)}"

    def _mask(self, guard: Index) -> str:
        if guard not in self._names:
            self._names[guard] = self.declare(self.indices.mask(guard), f"int{self.width}")
        return self._names[guard]

    def _may_read(self, load: Load, first: Index, length: int, mask: str) -> str:
        """The lanes that a mask drops are read too, so they must exist and nobody may be writing them."""
        if load.tensor.name in self.signature.written or load.stored is not load.tensor.dtype:
            return f"all({mask})"
        low, high = load.tensor.layout.bounds
        return self.indices.condition((first >= low) & (first + length <= high))

    def _probably_contiguous(self, load: Load, first: Index) -> str:
        """Rows of an image are contiguous except where they end, which only a run-time test can tell."""
        tests = [self.is_run(load.offset)]
        whole = self._read(load, first, self.width)
        if load.guard != ALWAYS:
            mask = self._mask(load.guard)
            tests.append(self._may_read(load, first, self.width, mask))
            whole = f"({mask} ? {operand(whole)} : {self.full(load.fill)})"
        return _choice(tests, whole, self._gathered(load))

    def _gathered(self, load: Load) -> str:
        if load.guard != ALWAYS and load.tensor.name in self.signature.written:
            return self._by_lane(load)
        varying, uniform = load.offset.split(LANE)
        places = f"{self.indices.named(varying)} + {self.indices.address(uniform)}"
        if load.guard != ALWAYS:  # a dropped lane reads the origin, which always exists
            places = f"{operand(self.indices.condition(load.guard))} ? {places} : ({self.indices.vector_type})(0)"
        name = self.indices.declare(places, is_vector=True)
        text = memory.gather(self.signature, self._pointer(load), name, load.stored, self.width)
        return (
            text
            if load.guard == ALWAYS
            else f"({operand(self.indices.mask(load.guard))} ? {text} : {self.full(load.fill)})"
        )

    def _looked_up(self, atom: Lookup) -> str:
        """Indices are computed outside any guard, so the loads behind them are clamped to their tensor."""

        def clamped(leaf: Value) -> Value:
            if not isinstance(leaf, Load):
                return leaf
            low, high = leaf.tensor.layout.bounds
            return leaf.at(maximum(minimum(leaf.offset, high - 1), low), leaf.guard)

        assert isinstance(atom.value, Value)
        inline = ValueWriter(self.signature, 1)
        inline.indices = self.indices
        return inline.expression(atom.value.rewrite(clamped))


def _side(value: Value, text: str, looser: int) -> str:
    """A value's text, in parentheses unless its own operator binds tighter than `looser`."""
    return text if isinstance(value, Apply) and TIGHTNESS.get(value.function, 0) > looser else term(text)


def _choice(tests: list[str], chosen: str, otherwise: str) -> str:
    """A conditional expression without constant tests, which compilers warn about."""
    open_tests = [test for test in tests if test != "1"]
    if "0" in tests or not open_tests:
        return otherwise if open_tests else chosen
    return f"{' && '.join(open_tests)} ? {chosen}\n: {otherwise}"


def _needs_lanes_apart(value: Value) -> bool:
    """Masks of 64-bit lanes don't mix with the others, and data can't index a vector."""
    is_wide = any(part.dtype is DType.S64 for part in (value, *value.operands))
    return is_wide or any(looks_up(index, LANE) for index in value.indices)
