#!/usr/bin/env bash
# Sets up .venv and runs every check that needs no GPU. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
activate_environment

# Steps that each use one core run in pairs. `finish` waits for the one in the background, and prints its output.
log=$(mktemp)
trap 'rm "$log"; jobs -pr | xargs -r kill || true' EXIT
finish() {
  local status=0
  wait $! || status=$?
  cat "$log"
  return $status
}

lint() {
  ruff check .
  ruff format --check .
  mypy
  lint-imports --no-logo
  find plugin tests benchmarks -regex '.*\.\(h\|cpp\|cu\|cuh\)' -print0 | xargs -0 clang-format --dry-run --Werror
}

compile() {
  # Without a GPU, three architectures stand for all: the oldest, the Jetson Orin's and the H100's.
  nvidia-smi >/dev/null 2>&1 || export CUDAARCHS=${CUDAARCHS:-75-real;87-real;90}
  cmake -S . -B build/native -DDETRT_BUILD_TESTS=ON -DDETRT_BUILD_GPU_CHECK=ON -DTENSORRT_ROOT="${TENSORRT_ROOT:-}"
  cmake --build build/native --parallel "$(nproc)"
}

if command -v nvcc >/dev/null || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; then
  compile >"$log" 2>&1 &
  native_tests=(ctest --test-dir build/native --output-on-failure)
else
  true &
  native_tests=(echo "Skipped: the C++ and CUDA tests, which need nvcc.")
fi
install_detrt dev
lint
finish

export OMP_NUM_THREADS=1
# The stand-in for CUDA's driver cannot be unloaded, so its tests have a process of their own.
{ "${native_tests[@]}" && pytest tests/stand_in; } >"$log" 2>&1 &
pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder "$@" || status=$?
finish
exit "${status:-0}"
