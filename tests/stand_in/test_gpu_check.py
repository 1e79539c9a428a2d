"""scripts/gpu_check.sh, and a GPU machine that has torch but neither detrt nor its other packages."""

import json
import os
import subprocess
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import pytest

from detrt.system.machine import find_tool
from stand_in import bare_python
from tests.python.native import quick_compile_flags

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    try:
        interpreter = bare_python.create(tmp_path_factory.mktemp("bare"))
    except PackageNotFoundError as error:
        pytest.skip(f"needs {error.name}")
    others = "annotated_types detrt onnx onnxruntime platformdirs polygraphy pydantic pytest scipy transformers"
    script = f"from importlib.util import find_spec; assert not any(map(find_spec, {others.split()}))"
    subprocess.run([interpreter, "-I", "-c", script], check=True)
    return interpreter


@pytest.fixture
def gpu_check(python, tmp_path):
    """Run the script on the build in `tmp_path`. Return its exit status, and its summary without the reasons."""

    def run(*groups, **environment):
        environment |= {"PYTHON": str(python), "OUT": str(tmp_path / "logs"), "DETRT_NATIVE_BUILD": str(tmp_path)}
        words = [ROOT / "scripts/gpu_check.sh", *groups]
        process = subprocess.run(words, env=os.environ | environment, stdout=subprocess.PIPE, text=True)
        return process.returncode, [" ".join(line.partition(":")[0].split()) for line in process.stdout.splitlines()]

    return run


def write_step(folder, commands):
    (folder / "detrt_gpu_check").write_text(f"#!/bin/sh\n{commands}\n")
    (folder / "detrt_gpu_check").chmod(0o755)


def test_the_session_is_checked_and_what_cannot_run_is_named(gpu_check, cpu_kernels, tmp_path):
    (tmp_path / "libdetrt_kernels.so").symlink_to(cpu_kernels)
    assert gpu_check("session", "operator", "engines") == (0, ["passed session", "SKIPPED operator", "SKIPPED engines"])
    summary = (tmp_path / "logs/summary.txt").read_text()
    assert "sees no GPU" in summary
    assert "it needs annotated_types" in summary


@pytest.mark.parametrize("ending", ["kill -SEGV $$", "exit 3", "exit 4"])
def test_a_step_that_crashes_or_claims_a_lack_fails_the_run(gpu_check, tmp_path, ending):
    write_step(tmp_path, ending)
    assert gpu_check("kernels", "engines") == (1, ["FAILED kernels-and-graph-capture", "SKIPPED engines"])


def test_a_crash_while_looking_at_the_machine_is_a_failure(gpu_check):
    assert gpu_check("kernels", STAND_IN_CRASH="1") == (1, ["FAILED everything"])


def test_a_run_in_which_nothing_could_start_is_not_a_pass(gpu_check, tmp_path):
    write_step(tmp_path, "exit 0")
    assert gpu_check("kernels") == (0, ["passed kernels-and-graph-capture"])
    assert gpu_check(STAND_IN_NO_GPU="1") == (3, ["SKIPPED everything"])
    assert gpu_check("engines") == (3, ["SKIPPED engines"])
    assert gpu_check("kernel") == (2, [])


def test_the_operators_check_needs_only_torch(python, cpu_kernels):
    words = [python, ROOT / "tests/gpu/check_operator.py", cpu_kernels, "--device", "cpu"]
    process = subprocess.run(words, env=os.environ | {"PYTHONPATH": str(ROOT / "python")}, stdout=subprocess.PIPE)
    assert (process.returncode, b"match the reference" in process.stdout) == (0, True)


def test_the_kernels_compile_into_the_cache_for_this_gpu(python, nvcc, tmp_path):
    script = "from detrt.model.kernel_library import find_library; print(find_library('cuda').path)"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(ROOT / "python")}
    environment["CUDAFLAGS"] = quick_compile_flags()
    environment["PATH"] += os.pathsep + str(find_tool("cmake").parent)
    process = subprocess.run([python, "-c", script], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    (library,) = tmp_path.glob(f"detrt/plugin/*-sm-86-*-cuda-{nvcc.version}/libdetrt_kernels.so")
    assert process.stdout == f"{library}\n"


def test_the_benchmark_starts_from_the_checkout(python, cpu_kernels, tmp_path):
    (library := tmp_path / cpu_kernels.name).symlink_to(cpu_kernels)
    case = ["--shape", "dfine-n", "--batch", "1", "--pattern", "uniform", "--dtype", "fp32", "--only", "detrt"]
    words = [python, "-m", "benchmarks.attention", "--rehearse", "--library", library, "-o", tmp_path, *case]
    subprocess.run(words, cwd=ROOT, env=os.environ | {"PYTHONPATH": ""}, check=True, stdout=subprocess.DEVNULL)
    (case,) = json.loads((tmp_path / "attention.json").read_text())["cases"]
    assert {entry["status"] for entry in case["entries"]} == {"ok"}
