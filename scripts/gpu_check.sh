#!/usr/bin/env bash
# Checks all that needs a GPU, offline, with what is installed, and names what it skips.
#
#   scripts/gpu_check.sh [kernels] [session] [frames] [operator] [trained] [engines] [sanitizer]
#
# The default is all.
#
# A step is skipped only if a precondition is not met, or if no time is left. Once it has started, any status but 0 is
# a failure. The script exits with 0 if all that ran passed, 1 if not, 2 for bad arguments, and 3 if nothing could run.
# Logs go to $OUT, or to out/gpu_check. $PYTHON chooses the interpreter. $DETRT_NATIVE_BUILD names a finished CMake
# build to check, in place of compiling one.
# shellcheck disable=SC2317  # The check_ functions are called by name.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
export PATH="$PWD/.venv/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" PYTHONPATH="$PWD/python${PYTHONPATH:+:$PYTHONPATH}"
export HF_HUB_OFFLINE=1
readonly TIME_LIMIT=470
readonly ALL_GROUPS=(kernels session frames operator trained engines sanitizer) # Time may run out, so the slowest is last.
python=${PYTHON:-python3} logs=${OUT:-out/gpu_check} work=build/gpu_check
native=${DETRT_NATIVE_BUILD:-$work} native_state=${DETRT_NATIVE_BUILD:+ready}
summary=() failed=0 passed=0

skip() { summary+=("SKIPPED $1: $2"); }

# fail NAME STATUS LOG
fail() {
  summary+=("FAILED  $1: status $2, see $3")
  failed=1
}

# can_run NAME CONDITION...    Succeeds if the conditions are met. tests/gpu/preconditions.py defines them.
can_run() {
  local name=$1 log=$logs/$1.preconditions.log reason
  shift
  if reason=$(timeout --kill-after 3 60 "$python" tests/gpu/preconditions.py "$@" 2>"$log"); then
    rm "$log"
    [[ -z $reason ]] && return
    skip "$name" "$reason"
  else
    fail "$name" $? "$log"
  fi
  return 1
}

# step NAME SECONDS COMMAND...
step() {
  local name=$1 log=$logs/$1.log limit=$(($2 < TIME_LIMIT - SECONDS ? $2 : TIME_LIMIT - SECONDS)) status=0
  shift 2
  if ((limit <= 0)); then
    skip "$name" "no time was left"
    return 1
  fi
  echo "Running $name" >&2
  timeout --kill-after 3 "$limit" "$@" >"$log" 2>&1 || status=$?
  if ((status == 0)); then
    summary+=("passed  $name")
    passed=1
  else
    fail "$name" "$status" "$log"
  fi
  while read -r line; do skip "part of $name" "$line"; done < <(grep -i '^skipped' "$log")
  return "$status"
}

compile() {
  local configure
  can_run compile compiler || return
  mapfile -t configure < <("$python" -c 'from detrt.system import plugin; print(*plugin.configure_command(), sep="\n")')
  step configure 60 "${configure[@]}" -S . -B "$work" -DDETRT_BUILD_GPU_CHECK=ON &&
    step compile 150 "${configure[0]}" --build "$work" --parallel "$(nproc)" --target detrt_gpu_check
}

# has_kernels NAME    Succeeds if the kernels are compiled. The first call compiles them.
has_kernels() {
  if [[ -z $native_state ]]; then
    compile && native_state=ready || native_state=missing
  fi
  [[ $native_state == ready ]] && return
  skip "$1" "the kernels were not compiled"
  return 1
}

check_kernels() {
  has_kernels kernels && step kernels-and-graph-capture 90 "$native/detrt_gpu_check"
}

check_session() {
  can_run session cuda-bindings click numpy torch && has_kernels session &&
    step session 60 "$python" tests/gpu/check_session.py "$native/libdetrt_kernels.so"
}

check_frames() {
  can_run frames torch-with-cuda cuda-bindings click PIL scipy &&
    step frames 60 "$python" tests/gpu/check_frames.py
}

check_operator() {
  can_run operator torch-with-cuda click && has_kernels operator || return
  step operator 60 "$python" tests/gpu/check_operator.py "$native/libdetrt_kernels.so"
  can_run operator-tests pytest hypothesis all-of-detrt && step operator-tests 90 \
    env DETRT_NATIVE_BUILD="$native" "$python" -m pytest -q tests/python/test_torch_operator.py -k cuda
}

check_trained() {
  can_run trained trained-models cuda-bindings pytest hypothesis detrt-for-onnx && has_kernels trained &&
    step trained 90 env DETRT_NATIVE_BUILD="$native" "$python" -m pytest -q tests/python/test_trained.py -k kernel
}

# build_engine NAME OPTION...    Adds the engine to `engines` if it builds.
build_engine() {
  step "engine-$1" 150 "$python" -m detrt build demo -o "$work/$1.engine" "${@:2}" && engines+=("$work/$1.engine")
}

check_engines() {
  local engines=() embed=() batches=(--max-shapes images:5x3x160x160)
  can_run engines all-of-detrt any-tensorrt || return
  build_engine portable-fp16 --attention portable --precision fp16 "${batches[@]}"
  if can_run plugin-engines plugin-tools; then
    build_engine plugin-fp16 --attention plugin --precision fp16 "${batches[@]}"
    build_engine plugin-fp32 --attention plugin --precision fp32 "${batches[@]}"
    embed=(--embed-plugin)
  fi
  build_engine end-to-end --end-to-end "${embed[@]}"
  build_engine frames --frames 1080x1920 --bgr
  if ((${#engines[@]})); then
    step detectors 60 "$python" tests/gpu/check_detectors.py "${engines[@]}"
    can_run profile jinja2 matplotlib &&
      step profile 60 "$python" -m detrt profile "${engines[0]}" --duration 0.5 --html "$logs/profile.html"
  else
    skip "detectors and profile" "no engine was built"
  fi
  step compare 150 "$python" -m detrt compare demo --duration 1
}

check_sanitizer() {
  can_run compute-sanitizer sanitizer && has_kernels compute-sanitizer || return
  for tool in memcheck racecheck initcheck synccheck; do
    step "$tool" 45 compute-sanitizer --tool "$tool" --error-exitcode 1 "$native/detrt_gpu_check" --quick
  done
}

(($#)) || set -- "${ALL_GROUPS[@]}"
for group; do
  if ! declare -F "check_$group" >/dev/null; then
    echo "There is no group $group. Choose from: ${ALL_GROUPS[*]}" >&2
    exit 2
  fi
done
mkdir -p "$logs" || exit
if can_run everything gpu; then
  for group; do "check_$group"; done
fi
printf '%s\n' "${summary[@]}" | tee "$logs/summary.txt"
exit $((failed ? 1 : passed ? 0 : 3))
