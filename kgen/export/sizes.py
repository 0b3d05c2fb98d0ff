"""Sizes that the host code works with."""

from kgen.codegen.indices import IndexWriter
from kgen.codegen.signature import Signature
from kgen.export.routine import Routine
from kgen.ir.index import Size
from kgen.ir.target import TARGETS

SUB_BUFFER_ALIGNMENT = 4096  # bytes; a multiple of what drivers ask of a sub-buffer's origin


def spell_size(size: Size) -> str:
    """A C expression with no casts, so it is as wide as its variables."""
    return IndexWriter(Signature(TARGETS["cpu"], (), "int"), 1).expression(size)


def scratch_origins(routine: Routine) -> dict[str, int]:
    """Where each buffer that is not packed lies in a caller's scratch memory."""
    origins, end = {}, 0
    for name, size in routine.memory.items():
        if name not in routine.packed:
            origins[name] = end + -end % SUB_BUFFER_ALIGNMENT
            end = origins[name] + max(size, 1)
    return origins


def scratch_bytes(routine: Routine) -> int:
    return max((at + max(routine.memory[name], 1) for name, at in scratch_origins(routine).items()), default=0)
