#!/bin/sh
# Install kgen and a CPU runtime into .venv, tune a few small problems, and call one of them.
set -eu
cd "$(dirname "$0")/.."
python3 -m venv .venv
.venv/bin/pip install --quiet --editable '.[cpu]'
.venv/bin/kgen tune --suite quick --budget 30
.venv/bin/python examples/quickstart.py
