#!/usr/bin/env bash
# Checks nlo on a GPU.
#   scripts/gpu-check.sh [PART] [CORPUS...]
# With no PART it runs the first two of these:
#   tests  The GPU tests.
#   speed  The benchmarks of training, decoding and the loader, and a short run at the paper's widths.
#   train  Trains the presets gpu and paper, each with a baseline, and writes the paper's Table 6 and samples into
#          RUNS (runs/gpu-check). It stops after PIECE_SECONDS (520) with status 75. Repeat the command to go on.
#          OPTIONS is passed on, as in OPTIONS='--config small.yaml'.
# PYTHON names the interpreter. It needs pytest, pytest-xdist, hypothesis and the dependencies in pyproject.toml, apart
# from Ray, MLflow, KenLM and Optuna. nlo itself need not be installed. The pretrained decoder and search need the `hub`
# extra, and distilgpt2 and all-MiniLM-L6-v2 in the hub's cache. Without them, those benchmarks are skipped.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
status=0

tests() {
  "$python" -m pytest -q -n auto --maxprocesses 6 "$root/tests/kernels/test_gpu.py" || status=1
}

speed() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  bench() { "$python" -m benchmarks.speed --device cuda --folder "$scratch" "$@" || status=1; }
  bench --only decoder,gan,sampling,beam,loader,full_width "$@"
  if "$python" -c 'import peft, sentence_transformers as s
[s.SentenceTransformer(name, local_files_only=True) for name in ("distilbert/distilgpt2", "all-MiniLM-L6-v2")]' 2>/dev/null
  then bench --only pretrained,search "$@"
  else echo "Skipped the pretrained decoder and search: their packages or models are missing."
  fi
}

train() {
  local runs=${RUNS:-runs/gpu-check} end=$((SECONDS + ${PIECE_SECONDS:-520})) options run preset
  read -ra options <<<"${OPTIONS:-}"
  mkdir -p "$runs"
  for run in gpu:transformer paper:lstm; do
    preset=${run%:*}
    [ -s "$runs/$preset.md" ] || timeout -s INT $((end > SECONDS ? end - SECONDS : 1)) "$python" -m benchmarks.experiment \
      "$@" --out "$runs/$preset" --preset "$preset" --set "systems=${run#*:}" "${options[@]}" >"$runs/$preset.md"
    case $? in
      0) cat "$runs/$preset.md" ;;
      124) echo "Out of time for this piece. Repeat the command to go on."; exit 75 ;;
      *) exit 1 ;;
    esac
  done
}

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU here.")' || exit
case ${1:-} in
  tests | speed | train) "$@" ;;
  *) tests; speed "$@" ;;
esac
exit $status
