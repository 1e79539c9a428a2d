"""Outputs appear whole or not at all."""

import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import pytest

from detrt.engine import manifest

DETRT = [sys.executable, "-m", "detrt"]
needs_rtx = pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def earlier(tmp_path):
    for name in ("out", "out.json"):
        (tmp_path / name).write_text("an earlier engine_sha256")
    return contents(tmp_path)


@needs_rtx
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_build_leaves_earlier_files(demo_swapped, tmp_path, earlier, stop):
    command = [*DETRT, "build", demo_swapped, "-o", tmp_path / "out", "--samples", "1", "--precision", "fp32"]
    # A test run in a shell's background would pass on its own disregard of SIGINT.
    heed_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_sigint) as process:
        next(line for line in process.stderr if line.startswith("Building the engine"))
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert contents(tmp_path) == earlier
    assert stop == signal.SIGKILL or len(list(tmp_path.iterdir())) == len(earlier)


def test_a_write_that_fails_leaves_earlier_files(demo_onnx, tmp_path, earlier):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [*DETRT, "swap", demo_onnx, "-o", tmp_path / "out"]
    done = subprocess.run(command, preexec_fn=small_files, capture_output=True, text=True)
    assert done.returncode == 3
    assert f"cannot write {tmp_path / 'out'}" in done.stderr
    assert (contents(tmp_path), len(list(tmp_path.iterdir()))) == (earlier, 2)


@needs_rtx
def test_two_builds_at_once_leave_one_whole_result(demo_swapped, tmp_path):
    def build(precision):
        options = ["--samples", "1", "--precision", precision]
        return subprocess.run([*DETRT, "build", demo_swapped, "-o", tmp_path / "out", *options]).returncode

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(build, ["fp16", "fp32"])) == [0, 0]
    assert manifest.load(tmp_path / "out").check.passed
    assert len(list(tmp_path.iterdir())) == 4


def test_importing_and_help_load_nothing_heavy():
    code = "import sys, detrt, detrt.cli.main; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "onnx", "pydantic", "rich", "scipy", "torch"}.isdisjoint(loaded)
    assert "click" in loaded
