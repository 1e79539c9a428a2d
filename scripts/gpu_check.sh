#!/usr/bin/env bash
# Checks all that needs a GPU, offline, with what is installed, and names what it skips.
# Exits with 0 if all that ran passed, 1 if not, and 3 without a GPU. Logs go to $OUT, or out/gpu_check.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
export PATH="$PWD/.venv/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" PYTHONPATH="$PWD/python${PYTHONPATH:+:$PYTHONPATH}"
export HF_HUB_OFFLINE=1
logs=${OUT:-out/gpu_check} work=build/gpu_check
readonly TIME_LIMIT=470 LACKING=3
summary=() failed=0

skip() { summary+=("SKIPPED $1: $2"); }

# step NAME SECONDS COMMAND...
step() {
  local name=$1 limit=$(($2 < TIME_LIMIT - SECONDS ? $2 : TIME_LIMIT - SECONDS)) status=0
  shift 2
  if ((limit <= 0)); then
    skip "$name" "no time was left"
    return 1
  fi
  echo "Running $name" >&2
  timeout --kill-after 3 "$limit" "$@" >"$logs/$name.log" 2>&1 || status=$?
  case $status in
    0) summary+=("passed  $name") ;;
    "$LACKING") skip "$name" "$(tail -n 1 "$logs/$name.log")" ;;
    *) summary+=("FAILED  $name: status $status, see $logs/$name.log") && failed=1 ;;
  esac
  while read -r line; do skip "part of $name" "$line"; done < <(grep -i '^skipped' "$logs/$name.log")
  return $status
}

kernels() {
  for tool in cmake nvcc; do
    command -v $tool >/dev/null || { skip "the kernels, graph capture and compute-sanitizer" "no $tool" && return; }
  done
  step configure 60 cmake -S . -B $work -DDETRT_BUILD_GPU_CHECK=ON -DCMAKE_CUDA_ARCHITECTURES="$architecture" &&
    step compile 150 cmake --build $work --parallel "$(nproc)" --target detrt_gpu_check || return
  step kernels-and-graph-capture 90 $work/detrt_gpu_check
  step session 60 python3 tests/gpu/check_session.py $work/libdetrt_kernels.so
  if python3 -c 'import pytest, hypothesis, torch, transformers, detrt.model.operator' 2>"$logs/imports.log"; then
    step torch-operator 90 env DETRT_NATIVE_BUILD=$work python3 -m pytest -q tests/python/test_torch_operator.py -k cuda
  else
    skip "the PyTorch operator" "$(tail -n 1 "$logs/imports.log")"
  fi
}

# Last, since it is the slowest, and the time limit cuts from the end.
sanitizer() {
  [[ -x $work/detrt_gpu_check ]] || return
  command -v compute-sanitizer >/dev/null || { skip compute-sanitizer "it is not installed" && return; }
  for tool in memcheck racecheck initcheck synccheck; do
    step "$tool" 45 compute-sanitizer --tool $tool --error-exitcode 1 $work/detrt_gpu_check --quick
  done
}

engines() {
  python3 -c 'import tensorrt, detrt.api.build' 2>"$logs/imports.log" ||
    { skip engines "$(tail -n 1 "$logs/imports.log")" && return; }
  for choice in plugin-fp16 plugin-fp32 portable-fp16; do
    step "engine-$choice" 150 python3 -m detrt build demo -o "$work/$choice.engine" \
      --attention "${choice%-*}" --precision "${choice#*-}" --max-shapes images:5x3x160x160
  done
  step engine-end-to-end 150 python3 -m detrt build demo -o $work/end-to-end.engine --end-to-end --embed-plugin
  step detectors 60 python3 tests/gpu/check_detectors.py $work/*.engine
  step profile 60 python3 -m detrt profile $work/portable-fp16.engine --duration 0.5 --html "$logs/profile.html"
  step compare 150 python3 -m detrt compare demo --duration 1
}

architecture=$(python3 -c '
import ctypes
cuda, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
assert not (cuda.cuInit(0) or cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0))
print(f"{major.value}{minor.value}")' 2>/dev/null) || {
  echo "No GPU was found. Skipped: the kernels, graph capture, compute-sanitizer and engines." >&2
  exit $LACKING
}
mkdir -p "$logs"
kernels
engines
sanitizer
printf '%s\n' "${summary[@]}" | tee "$logs/summary.txt"
grep -q '^passed' "$logs/summary.txt" || ((failed)) || exit $LACKING
exit $failed
