"""Joining one op's stages to another's, so that the values between them needn't pass through memory.

A tensor's address says which point of a map it belongs to. So a reader's loads can become the formula of the map
that wrote them (`pulled`), and a reader's formula can follow each store that it would have loaded (`pushed`).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from kgen.errors import ShapeError
from kgen.ir.access import all_of, atoms, conjuncts
from kgen.ir.index import ALWAYS, Atom, Call, Index, Lookup, is_comparison, upper
from kgen.ir.stage import Axes, Contraction, Stage, Sweep, spread, stage_nodes, volume
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import FromIndex, Load, Scalar, Value, nodes


class Source(NamedTuple):
    """The written tensor that a reader's lies in, whose origin is `shift` elements before the reader's."""

    tensor: Tensor
    shift: int


Sources: TypeAlias = Mapping[str, Source]  # by the name of the reader's tensor


def require(holds: object, reason: str) -> None:
    if not holds:
        raise ShapeError(f"these problems can't be fused: {reason}")


def relabelled(stage: Stage, tensor: Callable[[str], str], scalar: Callable[[str], str]) -> Stage:
    """The stage with other names for its tensors and scalars, and without needless guards."""

    def renamed(old: Tensor) -> Tensor:
        return replace(old, name=tensor(old.name))

    def leaf(node: Value) -> Value:
        if isinstance(node, Load):
            guard = all_of(part for part in conjuncts(node.guard) if not _always_holds(part, _axes(stage)))
            return replace(node, tensor=renamed(node.tensor), offset=index(node.offset), guard=index(guard))
        if isinstance(node, FromIndex):
            return replace(node, index=index(node.index))
        return replace(node, name=scalar(node.name)) if isinstance(node, Scalar) else node

    def index(old: Index) -> Index:
        return (
            Index(((tuple(sorted(map(atom, m))), c) for m, c in old.terms), old.constant) if _has_lookup(old) else old
        )

    def atom(old: Atom) -> Atom:
        if isinstance(old, Lookup) and isinstance(old.value, Value):
            return Lookup(old.value.rewrite(leaf), old.extent)
        return Call(old.function, tuple(map(index, old.arguments)), old.low, old.high) if isinstance(old, Call) else old

    stores = tuple(
        replace(s, tensor=renamed(s.tensor), offset=index(s.offset), guard=index(s.guard)) for s in stage.stores
    )
    return _mapped(replace(stage, stores=stores), lambda value: value.rewrite(leaf))


def pulled(writer: Stage, readers: Sequence[Stage], sources: Sources) -> list[Stage]:
    """The readers, with each element of the writer's worked out where it is needed."""
    require(isinstance(writer, Sweep) and not (writer.row or writer.reductions), "the first is not a map")
    assert isinstance(writer, Sweep)
    stores = {store.tensor.name: store for store in writer.stores}
    require(len(stores) == len(writer.stores) and all(map(_is_plain, writer.stores)), "the first scatters")

    def computed(load: Load, reader: Stage) -> Value:
        tensor, shift = sources[load.tensor.name]
        store = stores[tensor.name]
        require(store.guard == ALWAYS and volume(writer.axes) == tensor.size, "the first skips elements")
        require(load.guard == ALWAYS or not _reads_indices(writer), "a look-up can't be guarded")
        value = store.value.substitute(_located(store.offset, writer.axes, load.offset + shift, _axes(reader)))
        return value if load.guard == ALWAYS else value.masked(load.guard, load.fill.number)

    def inlined(stage: Stage) -> Stage:
        swaps: dict[Value, Value] = {load: computed(load, stage) for load in _linked_loads(stage, sources)}
        for operand in stage.values if isinstance(stage, Contraction) else ():
            for load in swaps.keys() & nodes([operand]):
                require(_is_like(swaps[load], load), "a product's operands must stay plain loads")
        return _mapped(stage, lambda value: value.replacing(swaps))

    return [inlined(stage) for stage in readers]


def pushed(writers: Sequence[Stage], reader: Stage, sources: Sources) -> list[Stage]:
    """The writers, each with the reader's work on the elements that it stores."""
    require(isinstance(reader, Sweep) and all(map(_is_plain, reader.stores)), "the second is a product or scatters")
    assert isinstance(reader, Sweep)
    require(reader.row or not reader.reductions, "the second reduces single elements")
    linked = _linked_loads(reader, sources)
    require(linked and all(load.guard == ALWAYS for load in linked), "the second reads a window")
    main = max(linked, key=lambda load: len(load.variables))
    tensor, shift = sources[main.tensor.name]
    used = tuple(axis for axis in reader.axes + reader.row if axis.name in main.variables)
    require(volume(used) == tensor.size, "the second doesn't read each element")

    def extended(stage: Stage) -> Stage:
        for store in [store for store in stage.stores if store.tensor.name == tensor.name]:
            require(_is_plain(store), "the first's stores are not final")
            is_simple = isinstance(stage, Sweep) and store.guard == ALWAYS
            require(is_simple or not _reads_indices(reader), "a look-up can't be guarded")
            places = _located(main.offset + shift, used, store.offset, _axes(stage))
            if len(used) != len(reader.axes) or reader.row:
                require(is_simple, "the first has no row for the second's")
                places |= _along_row(stage, store, reader, places)  # type: ignore[arg-type]
            stage = _followed(stage, store.guard, reader, places, sources)
        return stage

    return [extended(stage) for stage in writers]


def _along_row(host: Sweep, store: Store, reader: Sweep, places: Mapping[str, Index]) -> dict[str, Index]:
    """The axes that the reader's load leaves free, as places along the host's row."""
    free = tuple(axis for axis in reader.axes + reader.row if axis.name not in places)
    found: dict[str, Index] = {}
    if free:
        require(volume(free) == volume(host.row) and not host.runs_along_row(store), "the rows differ")
        position = Index()
        for axis in host.row:
            position = position * axis.extent + axis.position
        found = spread(free, position)
    if reader.row:
        everything, points, row = {**places, **found}, _names(host.axes), _names(host.row)
        require(host.row and volume(reader.row) == volume(host.row), "the rows differ")
        require(all(points.isdisjoint(everything[axis.name].variables) for axis in reader.row), "the rows differ")
        require(all(row.isdisjoint(everything[axis.name].variables) for axis in reader.axes), "the rows differ")
    return found


def _followed(host: Stage, guard: Index, reader: Sweep, places: Mapping[str, Index], sources: Sources) -> Stage:
    placed, swaps = reader.substitute(places), {}
    stored = {(s.tensor.name, s.offset): s.value for s in host.stores if s.guard == guard and _is_plain(s)}
    for load in _linked_loads(placed, sources):
        tensor, shift = sources[load.tensor.name]
        require((tensor.name, load.offset + shift) in stored, "the second reads other elements too")
        swaps[load] = stored[tensor.name, load.offset + shift]
    placed = placed.mapped(lambda value: value.replacing(dict[Value, Value](swaps.items())).guarded(guard))
    host = replace(host, stores=host.stores + tuple(store.guarded(guard) for store in placed.stores))
    return replace(host, reductions=host.reductions + placed.reductions) if isinstance(host, Sweep) else host


def _located(offset: Index, axes: Axes, address: Index, over: Axes) -> dict[str, Index]:
    """The point at which `offset` is `address`, given that there is one. `address` varies `over` other axes."""
    strides = {axis: stride for axis in axes if (stride := offset.stride(axis.name)) is not None}
    require(len(strides) == len(axes) and all(s.low > 0 for s in strides.values()), "an address is irregular")
    ordered = sorted(axes, key=lambda axis: upper(strides[axis]))
    reach = Index()
    for axis in ordered:
        require((strides[axis] - reach).low > 0, "two points may share an address")
        reach += strides[axis] * (axis.extent - 1)
    rest, point = address - offset.substitute(dict.fromkeys(_names(axes), 0)), {}
    for axis in reversed(ordered):
        point[axis.name], rest = _divided(rest, strides[axis], over)
    return point


def _divided(index: Index, divisor: Index, over: Axes) -> tuple[Index, Index]:
    """`//` and `%`, which also see through a divisor that is a product of run-time extents."""
    if len(divisor.terms) == 1 and not divisor.constant:
        ((factors, multiple),) = divisor.terms
        whole = Index(
            (_without(monomial, factors), coefficient // multiple)
            for monomial, coefficient in index.terms
            if coefficient % multiple == 0 and all(monomial.count(f) >= factors.count(f) for f in factors)
        )
        rest = index - whole * divisor
        if rest.low >= 0 and _always_holds(rest < divisor, over):
            return whole, rest
    return index // divisor, index % divisor


def _always_holds(condition: Index, over: Axes) -> bool:
    """An index's own bounds don't know that an axis stays below its run-time extent."""
    atom = condition.atom
    if not isinstance(atom, Call) or not is_comparison(atom):
        return condition == ALWAYS
    (negative,) = atom.arguments
    rises = all((stride := negative.stride(axis.name)) is not None and stride.low >= 0 for axis in over)
    return rises and negative.substitute({axis.name: axis.extent - 1 for axis in over}).high < 0


def _without(monomial: Sequence[Atom], factors: Sequence[Atom]) -> tuple[Atom, ...]:
    rest = list(monomial)
    for factor in factors:
        rest.remove(factor)
    return tuple(rest)


def _has_lookup(index: Index) -> bool:
    return any(isinstance(atom, Lookup) for atom in atoms(index))


def _is_plain(store: Store) -> bool:
    return not (store.atomic or store.summed or _has_lookup(store.offset) or _has_lookup(store.guard))


def _is_like(value: Value, load: Value) -> bool:
    return isinstance(value, Load) and isinstance(load, Load) and value.stored is load.stored


def _indices(stage: Stage) -> list[Index]:
    addresses = [index for store in stage.stores for index in (store.offset, store.guard)]
    return addresses + [index for node in stage_nodes(stage) for index in node.indices]


def _reads_indices(stage: Stage) -> bool:
    return any(map(_has_lookup, _indices(stage)))


def _linked_loads(stage: Stage, sources: Sources) -> list[Load]:
    def among(found: object) -> bool:
        return isinstance(found, Load) and found.tensor.name in sources

    require(not any(map(among, nodes([], _indices(stage)))), "the second takes indices from the first")
    linked = [node for node in stage_nodes(stage) if isinstance(node, Load) and among(node)]
    for load in linked:
        dtype = load.tensor.dtype
        require(load.stored is dtype and (dtype.is_float or dtype is dtype.compute), "a store would saturate")
    return linked


def _mapped(stage: Stage, change: Callable[[Value], Value]) -> Stage:
    if isinstance(stage, Sweep):
        return stage.mapped(change)
    stores = tuple(replace(store, value=change(store.value)) for store in stage.stores)
    return replace(stage, a=change(stage.a), b=change(stage.b), stores=stores)


def _axes(stage: Stage) -> Axes:
    return stage.axes + stage.row if isinstance(stage, Sweep) else stage.g + stage.m + stage.n + stage.k


def _names(axes: Axes) -> set[str]:
    return {axis.name for axis in axes}
