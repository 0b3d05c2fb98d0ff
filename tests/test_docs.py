"""The examples in the manual run."""

import re

import pytest
from using import ROOT, run_python

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_python_examples_run_in_order(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    exec(compile("\n".join(blocks), str(page), "exec"), {"__name__": __name__})


def test_the_quickstart_uses_a_winner_of_the_quick_suite():
    run_python("from kgen.cli import main; main(['tune', '--suite', 'quick', '--op', 'matmul', '--candidates', '1'])")
    output, log = run_python((ROOT / "examples" / "quickstart.py").read_text())
    assert "runs the winner config" in log and "float32 (128, 512)" in output
