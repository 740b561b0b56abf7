#!/usr/bin/env bash
# The GPU tests, the training and decoding benchmarks, and a short run at the paper's widths.
#   scripts/gpu-check.sh [CORPUS...]
# PYTHON names the interpreter. It needs pytest, hypothesis and the dependencies in pyproject.toml, apart from Ray,
# MLflow, KenLM and Optuna. nlo itself need not be installed.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU here.")' || exit
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0
"$python" -m pytest -q "$root/tests/kernels/test_gpu.py" || status=1
"$python" -m benchmarks.speed --device cuda --folder "$scratch" "$@" || status=1
exit $status
