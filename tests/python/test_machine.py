"""`detrt plugin build` and `detrt doctor`."""

import ctypes
from pathlib import Path

import pytest

from detrt.system.cuda_install import require_nvcc
from detrt.system.machine import cache_folder, find_gpu, find_headers, find_tool
from native import quick_compile_flags

needs_compiler = pytest.mark.skipif(not (find_tool("nvcc") and find_tool("cmake")), reason="needs nvcc and cmake")


@needs_compiler
def test_the_libraries_are_built_once_and_found(command, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.setenv("CUDAARCHS", "87")
    monkeypatch.setenv("CUDAFLAGS", quick_compile_flags())
    before = command("doctor").json
    assert before["kernel_library"] is before["plugin_library"] is None
    assert all(bool(finding["found"]) != bool(finding["fix"]) for finding in before["findings"])

    first = command("plugin", "build")
    assert first.status == 0
    assert ctypes.CDLL(first.json["kernel_library"]).detrt_attention
    assert bool(first.json["plugin_library"]) == bool(find_headers())
    assert f"-cuda-{require_nvcc().version}/" in first.json["kernel_library"]
    second = command("plugin", "build")
    assert ("Compiling" in first.text, "Compiling" in second.text) == (True, False)
    assert first.json == second.json == {name: command("doctor").json[name] for name in first.json}


@needs_compiler
@pytest.mark.skipif(find_gpu() is not None, reason="needs a machine without a GPU, whose architecture would be used")
@pytest.mark.parametrize(
    ("name", "value", "status", "words"),
    [("CUDAARCHS", "999", 3, "Unsupported gpu architecture"), ("CUDAFLAGS", "--no-such-flag", 4, "CMake failed")],
)
def test_a_compiler_that_is_too_old_is_a_lack_and_one_that_fails_is_a_crash(
    command, monkeypatch, tmp_path, name, value, status, words
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(name, value)
    result = command("plugin", "build")
    assert (result.status, words in result.json["error"]) == (status, True)


def test_the_cache_is_in_the_home_folder_unless_another_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for setting, parent in (("", tmp_path / ".cache"), ("/elsewhere", Path("/elsewhere"))):
        monkeypatch.setenv("XDG_CACHE_HOME", setting)
        assert cache_folder() == parent / "detrt"


def test_a_missing_compiler_is_named_with_its_fix(command, monkeypatch, tmp_path):
    for name in ("PATH", "CUDA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    result = command("plugin", "build")
    assert result.status == 3
    assert "nvcc (install the CUDA toolkit" in result.json["error"]


def test_a_root_without_headers_is_bad_input(command):
    result = command("plugin", "build", "--tensorrt-root", Path.cwd())
    assert result.status == 2
    assert "NvInferVersion.h" in result.json["error"]
