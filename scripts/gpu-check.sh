#!/usr/bin/env bash
# The GPU tests, the benchmarks of training, decoding and the loader, and a short run at the paper's widths.
#   scripts/gpu-check.sh [CORPUS...]
# PYTHON names the interpreter. It needs pytest, hypothesis and the dependencies in pyproject.toml, apart from Ray,
# MLflow, KenLM and Optuna. nlo itself need not be installed. The pretrained decoder and search need the `hub` extra,
# and distilgpt2 and all-MiniLM-L6-v2 in the hub's cache. Without them, those parts are skipped.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU here.")' || exit
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0
"$python" -m pytest -q "$root/tests/kernels/test_gpu.py" || status=1
bench() { "$python" -m benchmarks.speed --device cuda --folder "$scratch" "$@" || status=1; }
bench --only decoder,gan,sampling,beam,loader,full_width "$@"
if "$python" -c 'import peft, sentence_transformers as s
[s.SentenceTransformer(name, local_files_only=True) for name in ("distilbert/distilgpt2", "all-MiniLM-L6-v2")]' 2>/dev/null
then bench --only pretrained,search "$@"
else echo "Skipped the pretrained decoder and search: their packages or models are missing."
fi
exit $status
