"""An op's run-time extents, as its caller sees them."""

import re
from typing import NamedTuple

from kgen.errors import ArgumentError
from kgen.ir.index import as_index
from kgen.ir.notation import named_extent
from kgen.ir.op import Op


class Extent(NamedTuple):
    """`?name%multiple<=limit`"""

    name: str
    multiple: int
    limit: int

    @property
    def variable(self) -> str:
        """The kernel argument, which takes the extent divided by `multiple`."""
        return min(as_index(named_extent(self.name, self.limit, self.multiple)).variables)


def extents_of(op: Op) -> list[Extent]:
    found: dict[str, Extent] = {}
    for name, multiple, limit in re.findall(r"\?([a-z]+)(?:%(\d+))?<=(\d+)", op.text):
        extent = Extent(name, int(multiple or 1), int(limit))
        if found.setdefault(name, extent) != extent:
            raise ArgumentError(f"'{op}' gives ?{name} two ranges; write it alike everywhere, or use two names")
    return sorted(found.values())
