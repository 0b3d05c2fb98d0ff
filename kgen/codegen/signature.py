"""What a kernel's body turns out to need: its arguments, helper functions and index type."""

from collections import Counter
from collections.abc import Collection

from kgen.codegen.environment import helper_source
from kgen.codegen.spelling import C_TYPES, register_type
from kgen.ir.dtype import DType
from kgen.ir.plan import Argument
from kgen.ir.target import Target
from kgen.ir.tensor import Tensor


class Signature:
    def __init__(self, target: Target, external: Collection[str], index_type: str) -> None:
        self.target, self.external, self.index_type = target, external, index_type
        self.tensors: dict[str, Tensor] = {}
        self.written: set[str] = set()
        self.scalars: dict[str, DType] = {}
        self.helpers: dict[str, str] = {}
        self.overflows_int = False
        self._names: Counter[str] = Counter()

    def fresh(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix]}"

    def pointer(self, tensor: Tensor, write: bool = False) -> str:
        self.tensors.setdefault(tensor.name, tensor)
        if write:
            self.written.add(tensor.name)
        return tensor.name

    def scalar(self, name: str, dtype: DType) -> str:
        self.scalars[name] = dtype
        return name

    def helper(self, macro: str, *variant: object, details: tuple[object, ...] = ()) -> str:
        """Use a function from the helper templates. Its name is the macro's, followed by the variant."""
        name = "_".join(map(str, [macro, *variant]))
        if name not in self.helpers:
            self.helpers[name] = helper_source(macro, name, variant + details)
        return name

    def element_type(self, dtype: DType) -> str:
        """float16 goes through `vload_half`, which needs no extension, or through PTX's own conversions."""
        return "half" if dtype is DType.F16 and not self.target.ptx else C_TYPES[dtype]

    def parameters(self) -> dict[Argument, str]:
        """Each argument's declaration: inputs, outputs, then scalars, by name."""
        declared = {}
        for name, tensor in sorted(self.tensors.items(), key=lambda item: (item[0] in self.written, item[0])):
            element = f"{'' if name in self.written else 'const '}{self.element_type(tensor.dtype)}"
            declared[Argument("buffer", name, tensor.dtype)] = f"__global {element} *restrict {name}"
            if name in self.external:
                declared[Argument("offset", name, DType.S64)] = f"const long {name}_offset"
        for name, dtype in sorted(self.scalars.items()):
            declared[Argument("scalar", name, dtype)] = f"const {register_type(dtype)} {name}"
        return declared
