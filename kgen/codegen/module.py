"""A program under construction: its kernels, their launches and the scratch memory between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kgen.codegen.block import Block
from kgen.codegen.environment import render
from kgen.codegen.indices import IndexWriter
from kgen.codegen.signature import Signature
from kgen.codegen.spelling import indented, operand
from kgen.ir.config import Config
from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, as_size
from kgen.ir.layout import Layout
from kgen.ir.op import Op
from kgen.ir.plan import Launch, Plan
from kgen.ir.target import Target
from kgen.ir.tensor import Tensor


class Hooks:
    """What a template gets as `c`."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.index_type, self.pointer, self.helper = signature.index_type, signature.pointer, signature.helper

    def block(self, width: int = 1, merges: bool = False) -> Block:
        return Block(self._signature, width, merges)

    def expression(self, size: Size) -> str:
        return IndexWriter(self._signature, 1).expression(size)

    def index(self, size: Size) -> str:
        return operand(self.expression(size))

    def condition(self, condition: Index) -> str:
        return IndexWriter(self._signature, 1).condition(condition)


class Module:
    def __init__(self, op: Op, target: Target) -> None:
        self.op, self.target = op, target
        self._kernels: list[str] = []
        self._launches: list[Launch] = []
        self._helpers: dict[str, str] = {}
        self._tensors: dict[str, Tensor] = {}
        self._names = set(op.tensors)

    def scratch(self, purpose: str, shape: Sequence[Size], dtype: DType, order: Sequence[int] | None = None) -> Tensor:
        return Tensor(dtype, Layout.dense(shape, order), name=self._unique(purpose))

    def kernel(self, purpose: str, template: str, groups: Size, group_size: int, **context: Any) -> None:
        """Add a kernel and its launch. Indices are ints unless one of them could overflow."""
        for index_type in ("int", "long"):
            signature = Signature(self.target, self.op.tensors, index_type)
            body = render(template, c=Hooks(signature), groups=groups, group_size=group_size, **context)
            if not signature.overflows_int:
                break
        parameters = signature.parameters()
        name = self._unique(f"{self.op.name}_{purpose}")
        launch = Launch(name, as_size(groups), group_size, tuple(parameters), frozenset(signature.written))
        self._kernels.append(render("kernel.cl.j2", launch=launch, parameters=parameters, body=body, template=template))
        self._launches.append(launch)
        self._helpers.update(signature.helpers)
        self._tensors.update(signature.tensors)

    def plan(self, config: Config) -> Plan:
        scratch = tuple(tensor for name, tensor in self._tensors.items() if name not in self.op.tensors)
        code = indented("\n\n".join([*self._helpers.values(), *self._kernels]))
        plan = Plan(self.op.text, config, "", code, tuple(self._launches), scratch)
        hooks = Hooks(Signature(self.target, (), "int"))
        return replace(plan, header=render("header.cl.j2", plan=plan, op=self.op, target=self.target, c=hooks))

    def _unique(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._names:
            number += 1
            name = f"{wanted}_{number}"
        self._names.add(name)
        return name
