"""The tuned problems that resemble a given one. They are compared as text, so that none has to be parsed."""

import heapq
import math
import operator
import re
from functools import lru_cache
from typing import NamedTuple

from kgen.autotune.winners import Winner, shipped, winners
from kgen.ir.op import Op
from kgen.ir.target import Target

_SIZE = re.compile(r"(?:(?<=[=,[])|(?<=\dx))\d+")  # not the digits in f16 or nChw16c
_RUN_TIME = re.compile(r"\?[a-z]+(?:%\d+)?<=")  # such an extent counts as its limit
_OTHER_FORM = 100.0


class Neighbour(NamedTuple):
    distance: float
    winner: Winner


def neighbours(op: Op, target: Target, device: str | None, count: int) -> list[Neighbour]:
    """The nearest winners of the same op, nearest first. The user's replaces a shipped one for the same problem."""
    tuned, start = dict(shipped(target.architecture)), f"{op.name} "
    if device:  # an imported winner counts once it has passed a check here
        tuned |= {problem: winner for problem, winner in winners.of(device).items() if winner.checked}
    alike = (problem for problem in tuned if problem.startswith(start) and problem != op.text)
    nearest = heapq.nsmallest(count, ((distance(op.text, problem), problem) for problem in alike))
    return [Neighbour(apart, tuned[problem]) for apart, problem in nearest]


def distance(problem: str, other: str) -> float:
    """The doublings, over all sizes, between two problems. Any other difference, as in a dtype, puts them far apart."""
    (form, sizes), (other_form, other_sizes) = _outline(problem), _outline(other)
    return float(sum(map(abs, map(operator.sub, sizes, other_sizes)))) + _OTHER_FORM * len(form ^ other_form)


@lru_cache(maxsize=1 << 16)
def _outline(problem: str) -> tuple[frozenset[str], tuple[float, ...]]:
    """The words without their sizes, and the sizes' logarithms."""
    problem = _RUN_TIME.sub("", problem)
    sizes = tuple(math.log2(int(digits[:18]) or 0.5) for digits in _SIZE.findall(problem))
    return frozenset(_SIZE.sub("#", problem).split()), sizes
