"""The Jinja environment over kgen's templates."""

from functools import cache
from typing import Any

import jinja2

from kgen.codegen.spelling import component, mentions, register_type, suffix
from kgen.ir.access import lanes
from kgen.ir.index import ceil_div, minimum, variable

_HELPER_TEMPLATES = ("helpers.cl.j2", "functions.cl.j2", "hopper.cl.j2")

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("kgen.templates", ""),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(
    {f.__name__: f for f in (ceil_div, component, lanes, minimum, register_type, suffix, variable)}
)
_environment.tests["mentioning"] = mentions


def render(template: str, /, **context: Any) -> str:
    return _environment.get_template(template).render(context)


@cache
def helper_source(macro: str, name: str, variant: tuple[object, ...]) -> str:
    modules = (_environment.get_template(template).module for template in _HELPER_TEMPLATES)
    return str(next(getattr(module, macro) for module in modules if hasattr(module, macro))(name, *variant))
