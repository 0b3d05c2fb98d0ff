"""However an index simplifies itself, it agrees with Python's integers."""

import operator
import pickle
from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from using import seeded

from kgen.ir.index import as_index, maximum, minimum, rejoin, runtime_extent, unflatten, variable
from kgen.ir.interpret import Interpreter

VARIABLES = {"i": variable("i", 13), "j": variable("j", 4), "n": runtime_extent("n", 3)}
POINTS = [dict(zip(VARIABLES, point, strict=True)) for point in product(range(13), range(4), range(1, 4))]
GRID = {name: np.array([point[name] for point in POINTS]) for name in VARIABLES}
OPERATIONS = {
    **{name: (getattr(operator, name),) * 2 for name in ("add", "sub", "mul", "floordiv", "mod", "xor", "lt", "ge")},
    "min": (minimum, min),
    "max": (maximum, max),
    "equals": (lambda a, b: a.equals(b), operator.eq),
}

leaves = st.sampled_from([*VARIABLES, "i"]) | st.integers(-9, 17)
factors = st.sampled_from([2, 3, 4, 6, 8, 12, 16, -1, -4])
divisors = st.sampled_from([1, 2, 3, 4, 6, 8, 12, "n", ("mul", "n", 4), ("add", "j", 1)])


def combined(trees):
    remainders = st.tuples(st.just("mod"), trees, divisors)
    return st.one_of(
        st.tuples(st.just("add"), st.tuples(st.just("mul"), trees, factors), trees),
        st.tuples(st.just("floordiv"), trees, divisors),
        remainders,
        st.tuples(st.just("xor"), remainders, remainders),
        st.tuples(st.sampled_from(["sub", "mul", "min", "max", "lt", "ge", "equals"]), trees, trees),
    )


trees = st.recursive(leaves, combined, max_leaves=6)


def symbolic(tree):
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]][0](symbolic(tree[1]), symbolic(tree[2]))
    return as_index(VARIABLES.get(tree, tree))


def plain(tree, point):
    if isinstance(tree, tuple):
        return int(OPERATIONS[tree[0]][1](plain(tree[1], point), plain(tree[2], point)))
    return point.get(tree, tree)


def values(index):
    return np.broadcast_to(Interpreter({}, GRID).index(as_index(index)), len(POINTS)).tolist()


@seeded(400)
@given(trees)
def test_simplifying_keeps_the_value_and_the_bounds_and_divisor_hold(tree):
    index, expected = symbolic(tree), [plain(tree, point) for point in POINTS]
    assert values(index) == values(rejoin(index)) == expected
    assert index.low <= min(expected) and max(expected) <= index.high
    assert all(value % index.divisor == 0 if index.divisor else value == 0 for value in expected)


@seeded(200)
@given(trees, trees, trees)
def test_substitution_is_simultaneous_composition(tree, for_i, for_j):
    inner = {"i": ("mod", for_i, 13), "j": ("mod", for_j, 4)}
    index = symbolic(tree).substitute({name: symbolic(part) for name, part in inner.items()})
    moved = [point | {name: plain(part, point) for name, part in inner.items()} for point in POINTS]
    assert values(index) == [plain(tree, point) for point in moved]


@seeded(100)
@given(trees, st.sampled_from(POINTS))
def test_numbers_for_every_variable_give_a_number(tree, point):
    assert int(symbolic(tree).substitute(point)) == plain(tree, point)


@seeded(200)
@given(trees)
def test_a_reported_stride_is_the_step_everywhere(tree):
    if (stride := symbolic(tree).stride("i")) is not None:
        assert values(stride) == [plain(tree, p | {"i": 1}) - plain(tree, p | {"i": 0}) for p in POINTS]
        assert values(symbolic(tree) - stride * VARIABLES["i"]) == [plain(tree, p | {"i": 0}) for p in POINTS]


@seeded(50)
@given(trees)
def test_equal_expressions_hash_alike_and_survive_pickling(tree):
    assert len({symbolic(tree), symbolic(tree) + 1 - 1, pickle.loads(pickle.dumps(symbolic(tree)))}) == 1


@seeded(100)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=4))
def test_the_digits_of_a_number_rejoin_to_that_number(extents):
    flat, total = variable("flat", int(np.prod(extents))), as_index(0)
    for digit, extent in zip(unflatten(flat, extents), extents, strict=True):
        total = total * extent + digit
    assert rejoin(total) == flat
