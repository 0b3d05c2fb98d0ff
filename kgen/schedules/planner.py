"""From an op, a target and a config to a plan, and the configs that are worth trying."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from functools import cache, lru_cache
from itertools import combinations, islice
from random import Random
from typing import Any, TypeAlias

from kgen.codegen.module import Module
from kgen.errors import ConfigError, unknown
from kgen.ir.config import Config, Setting, Settings
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.ir.stage import Contraction, Stage, is_empty, volume
from kgen.ir.target import Target
from kgen.schedules.family import Family
from kgen.schedules.likeness import COUNTS, gaps, importance
from kgen.schedules.sweep import SweepFamily
from kgen.schedules.sweep_walk import SweepParams
from kgen.schedules.tensor import TensorFamily, TensorParams
from kgen.schedules.thin import ThinFamily
from kgen.schedules.tiled import TiledFamily, TiledParams
from kgen.schedules.vector import VectorFamily, VectorParams

Pins: TypeAlias = Mapping[str, object] | str | None
_CONTRACTION_FAMILIES = (TensorFamily, TiledFamily, VectorFamily, ThinFamily)
_OWN_KEYS = [field.name for own in (TensorParams, TiledParams, VectorParams, SweepParams) for field in fields(own)]
_KEYS = dict.fromkeys(["lowering", "family", *ThinFamily.shared(), *_OWN_KEYS])
_SAMPLE_ATTEMPTS = 200
_RIVAL_PRIORITY = 4  # a family below this wins only where it is the best that there is
_RIVAL_PACE = 5  # proposals of the best family, for each of a rival's


class StagePlanner:
    """The choices for one stage. Settings here include `family`."""

    def __init__(self, stage: Stage, op: Op, target: Target) -> None:
        options = (target, op.precision, op.deterministic)
        if isinstance(stage, Contraction) and volume(stage.k) != 0:
            found: list[Family[Any]] = [family(stage, *options) for family in _CONTRACTION_FAMILIES]
        else:
            found = [SweepFamily(stage.as_sweep() if isinstance(stage, Contraction) else stage, *options)]
        self.declined = {family.name: reason for family in found if (reason := family.declines())}
        usable = (family for family in found if family.name not in self.declined)
        self.families = {family.name: family for family in sorted(usable, key=lambda family: -family.priority)}
        # A sum of no terms is the same in every family, so a pinned config has nothing to say about it.
        self._ignores_pins = isinstance(stage, Contraction) and volume(stage.k) == 0
        self.space = cache(lambda family: self.families[family].space())
        self._guesses = cache(lambda family: [{"family": family, **own} for own in self.families[family].proposals()])

    @property
    def contenders(self) -> list[str]:
        """The families that may well win, the likeliest first."""
        best, *others = self.families
        return [best, *(name for name in others if self.families[name].priority >= _RIVAL_PRIORITY)]

    def check(self, settings: Settings) -> None:
        family, own = self._split(settings)
        for key, allowed in self.space(family.name).items():
            if own[key] not in allowed:
                raise ConfigError(f"{key}={own[key]} is not one of: {', '.join(map(str, allowed))}")
        family.check(own)

    def is_whole(self, settings: Settings) -> bool:
        family = settings.get("family")
        return family in self.families and settings.keys() == {"family", *self.space(family)}

    def is_legal(self, settings: Settings) -> bool:
        try:
            self.check(settings)
        except ConfigError:
            return False
        return True

    def emit(self, settings: Settings, module: Module) -> None:
        family, own = self._split(settings)
        family.emit(own, module)

    def proposals(self, family: str) -> Iterator[Settings]:
        return filter(self.is_legal, self._guesses(family))

    def complete(self, pins: Settings) -> Settings:
        """The best guess that agrees with `pins`, changing up to two other settings if it must."""
        pins = {} if self._ignores_pins else pins
        families = self._families_for(pins)
        complaint = None
        for changes in range(3):
            for family in families:
                guesses = (guess | pins for guess in self._guesses(family.name))
                for guess in islice(guesses, 1 if changes else None):
                    free = {key: values for key, values in family.space().items() if key not in pins}
                    for settings in _varied(guess, free, changes):
                        try:
                            self.check(settings)
                        except ConfigError as error:
                            complaint = complaint or f"in the {family.name} family, {error}"
                        else:
                            return settings
        raise ConfigError(complaint)

    def steps(self, settings: Settings) -> Iterator[Settings]:
        """Settings, legal or not, with one value moved by up to two notches."""
        for key in self.space(str(settings["family"])):
            if key != "split_by" or settings["split_k"] != 1:
                yield from ({**settings, key: value} for value in self._around(settings, key, 2))

    def variants(self, settings: Settings) -> Iterator[Settings]:
        """The steps, the trades between two important numbers, and the family's guesses."""
        yield from self.steps(settings)
        numbers = [key for key, value in settings.items() if isinstance(value, int) and importance(key) == 1]
        yield from _varied(settings, {key: self._around(settings, key, 1) for key in numbers}, 2)
        family = str(settings["family"])
        # What was gained over one guess is likely to hold for the others.
        origin = self._guesses(family)[self.closest_guess(settings)]
        gained = {key: value for key, value in settings.items() if value != origin[key] and importance(key) < 1}
        yield from (guess | gained for guess in self._guesses(family))

    def closest_guess(self, settings: Settings) -> int:
        """The place of the family's guess that is most like these settings."""
        keys = tuple(key for key in settings if key not in COUNTS)
        apart = gaps([Config(settings)], [*map(Config, self._guesses(str(settings["family"])))], keys)[0]
        return int((apart @ [importance(key) ** 2 for key in keys]).argmin())

    def rank(self, settings: Settings) -> int:
        """How many legal guesses the family puts before the one that is most like these settings."""
        return sum(map(self.is_legal, self._guesses(str(settings["family"]))[: self.closest_guess(settings)]))

    def adapted(self, settings: Settings) -> Settings:
        """Another problem's settings, with the work shared out as the family would for this problem."""
        if settings.get("family") not in self.families:
            return settings
        guess = self._guesses(str(settings["family"]))[self.closest_guess(settings)]
        return settings | {key: value for key, value in guess.items() if key in COUNTS}

    def sample(self, random: Random, family: str | None) -> Settings:
        """Legal settings drawn from the whole space, with small splits more likely than large ones."""
        name = family if family in self.families else random.choice(list(self.families))
        space = self.families[name].space()
        for _ in range(_SAMPLE_ATTEMPTS):
            settings: Settings = {"family": name, **{key: random.choice(values) for key, values in space.items()}}
            if "split_k" in settings and random.random() < 0.9:
                settings["split_k"] = random.choice((1, 1, 1, 2, 3))
            if self.is_legal(settings):
                return settings
        return self.complete({"family": name})

    def _around(self, settings: Settings, key: str, notches: int) -> tuple[Setting, ...]:
        values = self.space(str(settings["family"]))[key]
        place = values.index(settings[key])
        return values[max(place - notches, 0) : place + notches + 1]

    def _families_for(self, pins: Settings) -> list[Family[Any]]:
        families = list(self.families.values())
        if "family" in pins:
            name = str(pins["family"])
            if name in self.declined:
                raise ConfigError(
                    f"the {name} family declines: {self.declined[name]}; use {' or '.join(self.families)}"
                )
            if name not in self.families:
                raise ConfigError(unknown("family", name, self.families))
            families = [self.families[name]]
        known = dict.fromkeys(["family", *(key for family in families for key in family.space())])
        if strange := [key for key in pins if key not in known]:
            raise ConfigError(unknown("config key", strange[0], known))
        fitting = [family for family in families if all(key == "family" or key in family.space() for key in pins)]
        if not fitting:
            raise ConfigError(f"no one family has all of {', '.join(pins)}; set family=, and only its keys")
        return fitting

    def _split(self, settings: Settings) -> tuple[Family[Any], Settings]:
        return self.families[str(settings["family"])], {k: v for k, v in settings.items() if k != "family"}


def _varied(settings: Settings, free: Mapping[str, Iterable[Any]], changes: int) -> Iterator[Settings]:
    for keys in combinations(free, changes):
        variants = [settings]
        for key in keys:
            variants = [
                {**variant, key: value} for variant in variants for value in free[key] if value != settings[key]
            ]
        yield from variants


class Planner:
    """The choices for one op on one target."""

    def __init__(self, op: Op, target: Target) -> None:
        self.op, self.target = op, target
        self._stages: dict[str, list[StagePlanner]] = {}

    def stages(self, config: Mapping[str, Any] | None = None) -> list[StagePlanner]:
        """The stages of the config's lowering that store anything."""
        lowering = str((config or {}).get("lowering", self.op.lowering_names[0]))
        if lowering not in self.op.lowering_names:
            raise ConfigError(unknown("lowering", lowering, self.op.lowering_names))
        if lowering not in self._stages:
            needed = (stage for stage in self.op.stages(lowering) if not is_empty(stage))
            self._stages[lowering] = [StagePlanner(stage, self.op, self.target) for stage in needed]
        return self._stages[lowering]

    def complete(self, pins: Pins = None) -> Config:
        """A whole, legal config that agrees with `pins`; with none, the default."""
        given = Config.of({} if pins is None else pins)
        try:
            stages = self.stages(given)
            prefixes = {f"s{number + 1}" for number in range(1, len(stages))}
            if stray := [key for key in given if "." in key and key.rpartition(".")[0] not in prefixes]:
                raise ConfigError(
                    f"{stray[0]} names no stage; this lowering has {len(stages)}, and the first takes no prefix"
                )
            config = self._joined(given, [stage.complete(given.stage(n)) for n, stage in enumerate(stages)])
            if strange := [key for key in given if key not in config and key.rpartition(".")[2] not in _KEYS]:
                raise ConfigError(unknown("config key", strange[0], _KEYS))  # an empty stage doesn't look at its pins
            return config
        except ConfigError as error:
            subject = f"config '{given}' can't" if given else "no config can"
            raise ConfigError(f"{subject} run '{self.op}': {error}") from None

    def plan(self, pins: Pins = None) -> Plan:
        config, module = self.complete(pins), Module(self.op, self.target)
        for number, stage in enumerate(self.stages(config)):
            stage.emit(config.stage(number), module)
        return module.plan(config)

    def fallbacks(self) -> Iterator[Config]:
        """The default, then ever simpler configs, for a driver that refuses the ones before."""
        yield (default := self.complete())
        stages = self.stages()
        for family in dict.fromkeys(name for stage in stages for name in stage.families):
            options = [
                list(stage.proposals(family if family in stage.families else [*stage.families][-1])) for stage in stages
            ]
            for choice in (0, -1):
                yield self._joined(
                    default, [found[choice] if found else default.stage(n) for n, found in enumerate(options)]
                )

    def proposals(self) -> list[Config]:
        """The families' guesses, best first. The lowerings, stages and contending families take turns."""
        turns: list[tuple[int, Config]] = []
        for lowering in self.op.lowering_names:
            turns.append((-1, base := self.complete({"lowering": lowering})))
            stages = self.stages(base)
            for numbers in self._teams(base):
                for place, family in enumerate(stages[numbers[0]].contenders):
                    for rank, settings in enumerate(stages[numbers[0]].proposals(family)):
                        changes = {n: stages[n].adapted(settings) for n in numbers[1:]} | {numbers[0]: settings}
                        legal = {n: own for n, own in changes.items() if stages[n].is_legal(own)}
                        turns.append((rank * (_RIVAL_PACE if place else 1), self._with(base, legal)))
        return list(dict.fromkeys(config for _, config in sorted(turns, key=lambda turn: turn[0])))

    def variants(self, config: Config) -> Iterator[Config]:
        """Configs with a change to one stage or one team. Some are illegal, which is too slow to find out for all."""
        stages = self.stages(config)
        now = [config.stage(number) for number in range(len(stages))]
        for first, *others in self._teams(config):
            twins = [number for number in others if now[number]["family"] == now[first]["family"]]
            for settings in stages[first].variants(now[first]):
                change = dict(settings.items() - now[first].items())
                yield self._with(config, {number: now[number] | change for number in (first, *twins)})
            for number in (first, *others) if others else ():
                yield from (self._with(config, {number: settings}) for settings in stages[number].steps(now[number]))

    def is_legal(self, config: Config) -> bool:
        """Whether the config is whole, and within the limits of the problem and the target."""
        if config.get("lowering", self.op.lowering_names[0]) not in self.op.lowering_names:
            return False
        stages = [(stage, config.stage(number)) for number, stage in enumerate(self.stages(config))]
        return all(stage.is_whole(settings) and stage.is_legal(settings) for stage, settings in stages)

    def rank(self, config: Config) -> int:
        """How far down its family's guesses the config's tile comes, in the stage where that is furthest."""
        return max((stage.rank(config.stage(n)) for n, stage in enumerate(self.stages(config))), default=0)

    def adapted(self, config: Config) -> Config:
        """A like problem's config, made to suit this one. Raises a ConfigError if it can't be."""
        stages = [stage.adapted(config.stage(n)) for n, stage in enumerate(self.stages(config))]
        return self.complete(self._joined(config, stages))

    def sample(self, random: Random, family: str | None = None) -> Config:
        """A random legal config, in `family` for the stages that it can take."""
        lowering = {"lowering": random.choice(self.op.lowering_names)}
        return self._joined(lowering, [stage.sample(random, family) for stage in self.stages(lowering)])

    def _teams(self, config: Config) -> list[list[int]]:
        """The numbers of stages that are searched as one: like contractions, such as a strided gradient's phases."""
        teams: dict[object, list[int]] = {}
        for number, stage in enumerate(self.stages(config)):
            teams.setdefault(tuple(stage.families) if len(stage.families) > 1 else number, []).append(number)
        return list(teams.values())

    def _with(self, config: Config, changes: Mapping[int, Settings]) -> Config:
        return self._joined(config, [changes.get(n) or config.stage(n) for n in range(len(self.stages(config)))])

    def _joined(self, like: Mapping[str, Any], stages: list[Settings]) -> Config:
        names = self.op.lowering_names
        return Config.join(str(like.get("lowering", names[0])) if len(names) > 1 else None, stages)


@lru_cache(maxsize=256)
def planner(op: Op, target: Target) -> Planner:
    return Planner(op, target)
