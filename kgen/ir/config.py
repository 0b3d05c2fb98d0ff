"""A tuning choice, as plain data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from kgen.errors import ConfigError

Setting: TypeAlias = int | str
Settings: TypeAlias = dict[str, Setting]


class Config(Mapping[str, Setting]):
    """`lowering`, then each stage's `family` and that family's parameters.

    Keys of the first stage stand bare; later ones start with `s2.`, `s3.` and so on. A config that a user pins
    may leave keys out.
    """

    def __init__(self, settings: Mapping[str, object] | Iterable[tuple[str, object]] = ()) -> None:
        self._settings = {str(key).lower(): _setting(key, value) for key, value in dict(settings).items()}
        self._hash = hash(frozenset(self._settings.items()))

    @staticmethod
    def of(given: Mapping[str, object] | str) -> Config:
        """From a mapping, or from text such as `family=tiled split_k=2`; commas may separate the pairs."""
        if isinstance(given, Mapping):
            return given if isinstance(given, Config) else Config(given)
        if not isinstance(given, str):
            raise ConfigError(f"a config is text such as 'split_k=2' or a dict, not {given!r}")
        settings: dict[str, object] = {}
        for pair in re.sub(r"\s*=\s*", "=", given.lower()).replace(",", " ").split():
            key, _, value = pair.partition("=")
            if not key or not value:
                raise ConfigError(f"config entry {pair!r} is not key=value, as in split_k=2")
            if settings.setdefault(key, value) != value:
                raise ConfigError(f"the config sets {key} to both {settings[key]} and {value}; keep one")
        return Config(settings)

    @staticmethod
    def join(lowering: str | None, stages: Iterable[Mapping[str, Setting]]) -> Config:
        pairs = [(_prefix(number) + key, value) for number, stage in enumerate(stages) for key, value in stage.items()]
        return Config([("lowering", lowering), *pairs] if lowering else pairs)

    def stage(self, number: int) -> Settings:
        """The settings of one stage, counted from 0, without their prefix."""
        prefix = _prefix(number)
        own = {key.removeprefix(prefix): value for key, value in self.items() if key.startswith(prefix)}
        return {key: value for key, value in own.items() if "." not in key and key != "lowering"}

    def __getitem__(self, key: str) -> Setting:
        return self._settings[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Config], tuple[Settings]]:
        return Config, (self._settings,)

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.items())

    def __repr__(self) -> str:
        return f"Config({self._settings})"


def _prefix(stage: int) -> str:
    return f"s{stage + 1}." if stage else ""


def _setting(key: object, value: object) -> Setting:
    text = str(int(value) if isinstance(value, bool) else value).lower()
    if not re.fullmatch(r"\w{1,32}", text, re.ASCII):
        raise ConfigError(f"config value {key}={value!r} is neither a whole number nor a name")
    return int(text) if text.isdigit() else text
