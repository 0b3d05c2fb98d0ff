"""What `import kgen` offers, at run time and to a type checker."""

import pkgutil
import subprocess
import sys
from importlib import import_module

from using import ROOT, run_python

import kgen
import kgen.api
from kgen.ops.operators import OPERATORS
from kgen.ops.unary import FUNCTIONS


def test_every_api_module_and_elementwise_function_is_offered():
    modules = (import_module(found.name) for found in pkgutil.iter_modules(kgen.api.__path__, "kgen.api."))
    names = {name for module in modules for name in getattr(module, "__all__", ())}
    gradients = [*FUNCTIONS, *(name for name, operator in OPERATORS.items() if operator.gradients)]
    assert names | {*FUNCTIONS, *OPERATORS, *(f"{name}_backward" for name in gradients)} <= set(kgen.__all__)


def test_a_subpackage_loads_no_driver_and_a_star_import_gives_the_calls():
    run_python("""
        import sys
        from kgen import Error, problems, storage
        assert "pyopencl" not in sys.modules
        from kgen import *
        assert matmul is kgen.matmul and ShapeError and not hasattr(kgen, "no.such")
    """)


def test_a_type_checker_sees_every_name_and_no_other(tmp_path):
    (script := tmp_path / "user.py").write_text(
        "\n".join(["import kgen", *(f"kgen.{n}" for n in [*kgen.__all__, "matmull"])])
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", script]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert output.count(" error: ") == 1 and 'no attribute "matmull"' in output
