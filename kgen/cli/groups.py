"""Options that several commands share, declared once as the fields of a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it: each parameter whose type is a dataclass gives way to that class's fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}

    @wraps(command)
    def flat(**given: Any) -> None:
        gathered = {name: group(**{f.name: given.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**gathered, **given)

    parameters = [p for name, p in own.items() if name not in groups]
    parameters += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    flat.__annotations__ = {p.name: p.annotation for p in parameters}
    vars(flat)["__signature__"] = inspect.Signature(parameters)
    return flat
