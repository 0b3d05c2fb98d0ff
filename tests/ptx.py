"""Compile a kernel with inline PTX down to Hopper's machine code, without a GPU."""

import re
import shutil
import subprocess
from pathlib import Path

CLANG = shutil.which("clang-15")
PTXAS = shutil.which("ptxas")
BUILTINS = Path("/usr/lib/clc/nvptx64--nvidiacl.bc")
AVAILABLE = bool(CLANG and PTXAS and BUILTINS.exists())


def assemble(source, folder):
    """ptxas's report of registers and spills. A compiler's complaint fails the test."""
    front = [
        CLANG,
        "-x",
        "cl",
        "-cl-std=CL1.2",
        "-Dasm=__asm__",
        "-target",
        "nvptx64--nvidiacl",
        "-O2",
        "-S",
        "-o-",
        "-",
    ]
    for option in ("-finclude-default-header", "-mlink-builtin-bitcode", BUILTINS):
        front += ["-Xclang", option]
    compiled = subprocess.run(front, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    ptx = re.sub(r"(?m)^\.target .*", ".target sm_90a", re.sub(r"(?m)^\.version .*", ".version 8.5", compiled.stdout))
    (folder / "kernel.ptx").write_text(ptx)
    back = [PTXAS, "-arch=sm_90a", "-v", "-o", folder / "kernel.cubin", folder / "kernel.ptx"]
    assembled = subprocess.run(back, capture_output=True, text=True)
    assert assembled.returncode == 0, assembled.stderr
    return assembled.stderr
