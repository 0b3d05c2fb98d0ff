"""Every op by name. An op is known as soon as its file is in `kgen.ops`."""

import inspect
import pkgutil
from functools import cache
from importlib import import_module

import kgen.ops
from kgen.ir.op import Op


@cache
def catalog() -> dict[str, type[Op]]:
    modules = (import_module(found.name) for found in pkgutil.iter_modules(kgen.ops.__path__, "kgen.ops."))
    classes = (member for module in modules for member in vars(module).values() if inspect.isclass(member))
    ops = {op.name: op for op in classes if issubclass(op, Op) and not inspect.isabstract(op) and "name" in vars(op)}
    return dict(sorted(ops.items()))
