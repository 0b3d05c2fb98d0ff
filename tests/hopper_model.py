"""Run the tensor family's plans on a CPU, with a model of Hopper's instructions in place of the PTX.

This checks packing, fragments, edges and epilogues. The ring's handshakes and the PTX itself need a GPU.
"""

import re
from dataclasses import replace
from pathlib import Path

from kgen.ir.target import named_target

MODEL = Path(__file__).with_suffix(".cl").read_text()
_ORDERS = {"registers": "registers", "k": "k_major", "mn": "mn_major"}
_HELPERS = r"shared_address|await_phase|arrive|copy_bytes|copy_box|build_map|wgmma_\w+"


def target_for(device):
    """Two multiprocessors, so that resident work-groups take several tiles each."""
    local_bytes = min(device.target.local_bytes - 16 * 1024, named_target("h100").wgmma_local_bytes)
    return replace(named_target("h100"), ptx=False, compute_units=2, wgmma_local_bytes=local_bytes)


def modelled(plan):
    code = re.sub(rf"(?ms)^static inline [^\n]*? ({_HELPERS})\((?:[^\n]*\}}$|.*?^\}}$)", "", plan.code)
    code = re.sub(r"asm volatile\(.*\);", ";", code)
    code = re.sub(r"await_phase\(empty.*", "", re.sub(r"await_phase\(full.*", "SYNC;", code))
    code = re.sub(r"(storage\[\d+\]);", r"\1 __attribute__((aligned(16))); __local uint fragments[4 * 512];", code)
    code = re.sub(r"wgmma_(\w+?)_(\d+)_(\w+?)_(\w+)\(acc, (.*?), (.*?), (.*)\);", _wgmma, code)
    return replace(plan, code=MODEL + code)


def _wgmma(match):
    kind, columns, a_order, b_order, a, b, accumulate = match.groups()
    post, a = (f"POST({a}); ", 0) if a_order == "registers" else ("", a)
    operands = f"{a}, {_ORDERS[a_order]}, {b}, {_ORDERS[b_order]}"
    return f"{post}model_wgmma(storage, fragments, acc, {columns}, {kind}, {operands}, {accumulate});"
