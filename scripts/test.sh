#!/bin/sh
# Install kgen, a CPU runtime and the test tools into .venv, and run every check. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
python3 -m venv .venv
.venv/bin/pip install --quiet --editable '.[cpu,test]'
.venv/bin/ruff check
.venv/bin/ruff format --check
.venv/bin/mypy
.venv/bin/lint-imports
.venv/bin/pytest --numprocesses auto --maxprocesses 4 "$@"
