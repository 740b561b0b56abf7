#!/usr/bin/env bash
# Builds KenLM's estimator from its source package, into the given bin folder of a virtual environment.
set -euo pipefail
bin=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

echo "kenlm==0.3.0 --hash=sha256:c4628bb9fb63c8a6f9240035b8b037385cfc404cb72e933cf48878291edac1e8" >source.txt
"$bin/python" -m pip --disable-pip-version-check download --quiet --no-deps --no-binary kenlm --requirement source.txt
tar -xzf kenlm-0.3.0.tar.gz

echo "Building lmplz; this takes a minute or two."
if ! { cmake -S kenlm-0.3.0 -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_POLICY_VERSION_MINIMUM=3.5 &&
  cmake --build build --target lmplz --parallel 2; } >build.log 2>&1; then
  tail -n 20 build.log >&2
  echo "lmplz needs cmake and Boost. On Debian or Ubuntu:" >&2
  echo "  apt-get install cmake libboost-{program-options,system,thread,test}-dev" >&2
  exit 1
fi
install build/bin/lmplz "$bin/lmplz"
