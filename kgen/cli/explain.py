"""`kgen explain`"""

from typing import TYPE_CHECKING

from kgen.cli.options import Json, Pinned, TargetOptions
from kgen.cli.output import duration, print_json
from kgen.cli.plans import plan_record
from kgen.cli.run import Record
from kgen.cli.selection import Selection
from kgen.ir.index import upper
from kgen.ir.op import Op
from kgen.ir.stage import Contraction, Stage, volume
from kgen.ir.target import Target

if TYPE_CHECKING:
    from kgen.schedules.planner import StagePlanner

_ORIGINS = {
    "pinned": "pinned by --config",
    "winner": "your tuned winner",
    "shipped": "a winner that comes with kgen",
    "nearest": "adapted from the winner of a near problem",
    "default": "kgen's estimate; 'kgen tune' searches for a better one",
}


def explain(selection: Selection, where: TargetOptions, config: Pinned = None, as_json: Json = False) -> None:
    """Show each problem's plan, where its config came from, and why each other kernel family isn't used."""
    target, identity = where.resolve()
    records = [_explanation(op, target, identity, config) for op, _ in selection.entries(target)]
    if as_json:
        print_json(records)
    else:
        print("\n\n".join("\n".join(_lines(record)) for record in records))


def _explanation(op: Op, target: Target, identity: str | None, pins: str | None) -> Record:
    from kgen.autotune.choice import choose
    from kgen.schedules.planner import planner

    plans, choice = planner(op, target), choose(op, target, identity, pins)
    record = plan_record(plans.plan(choice.config), choice.origin)
    if choice.winner:
        record |= {"seconds": choice.winner.seconds, "default_seconds": choice.winner.default_seconds}
    if choice.neighbour:
        record["neighbour"] = choice.neighbour
    stages = [
        {"stage": _describe(stage), "families": _verdicts(stage, str(choice.config.stage(n)["family"]), choice.origin)}
        for n, stage in enumerate(plans.stages(choice.config))
    ]
    lowering = choice.config.get("lowering", op.lowering_names[0])
    others = [name for name in op.lowering_names if name != lowering]
    about = {"target": f"{target.name} ({target.architecture})", "lowering": lowering, "other_lowerings": others}
    return record | about | {"stages": stages}


def _describe(planner: "StagePlanner") -> str:
    stage: Stage = next(iter(planner.families.values())).stage
    if isinstance(stage, Contraction):
        return "contraction with G={} M={} N={} K={}".format(*map(upper, stage.extents))
    return f"sweep over {upper(volume(stage.axes))} points" + (
        f", each with a row of {upper(volume(stage.row))}" if stage.row else ""
    )


def _verdicts(stage: "StagePlanner", chosen: str, origin: str) -> dict[str, str]:
    verdicts = {chosen: "chosen"}
    for name, family in stage.families.items():
        if name != chosen:
            priorities = f"priority {family.priority} against {stage.families[chosen].priority}"
            reasons = {
                "default": f"is expected to be slower ({priorities})",
                "nearest": "did not win the near problem's tuning",
                "pinned": "fits the pinned settings less well",
            }
            verdicts[name] = f"can run it, but {reasons.get(origin, 'did not win the tuning')}"
    return verdicts | {name: f"declines: {reason}" for name, reason in stage.declined.items()}


def _lines(record: Record) -> list[str]:
    origin: str = _ORIGINS.get(record["origin"]) or record["origin"]
    if "seconds" in record:
        origin += f", at {duration(record['seconds'])} against the default's {duration(record['default_seconds'])}"
    if "neighbour" in record:
        origin += f", '{record['neighbour']}'"
    others = f" (the others: {', '.join(record['other_lowerings'])})" if record["other_lowerings"] else ""
    lines = [
        record["problem"],
        f"  target    {record['target']}",
        f"  config    {record['config']}",
        f"  origin    {origin}",
        f"  lowering  {record['lowering']}{others}",
    ]
    for number, stage in enumerate(record["stages"], 1):
        lines.append(f"  stage {number:<3} {stage['stage']}")
        lines += [f"    {name:<7} {verdict}" for name, verdict in stage["families"].items()]
    for launch in record["launches"]:
        lines.append("  launch    {kernel}: global size {global_size}, local size {local_size}".format(**launch))
    return lines + [f"  scratch   {name}: {size} bytes" for name, size in record["scratch_bytes"].items()]
