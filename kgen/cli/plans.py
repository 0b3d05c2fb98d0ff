"""A plan as plain data, for `--json`."""

from typing import Any

from kgen.ir.index import upper
from kgen.ir.plan import Plan


def plan_record(plan: Plan, origin: str) -> dict[str, Any]:
    """Sizes that depend on a run-time extent are given at its limit."""
    launches = [
        {
            "kernel": launch.kernel,
            "global_size": upper(launch.groups) * launch.group_size,
            "local_size": launch.group_size,
            "arguments": [{"kind": kind, "name": name, "dtype": str(dtype)} for kind, name, dtype in launch.arguments],
        }
        for launch in plan.launches
    ]
    return {
        "problem": plan.problem,
        "config": str(plan.config),
        "origin": origin,
        "launches": launches,
        "scratch_bytes": {tensor.name: upper(tensor.bytes) for tensor in plan.scratch},
    }
