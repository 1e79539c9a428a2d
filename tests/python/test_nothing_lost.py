"""An interruption, a kill, a full disk or an unusable cache loses nothing, and the limits hold on every command."""

import errno
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import onnx
import pytest
from PIL import Image

import detrt
from conftest import ROOT
from detrt.engine import builder, manifest, timing_cache
from detrt.files import staged, tidy, together
from detrt.shapes import BatchRange
from detrt.system import caches, plugin
from detrt.system.tensorrt_install import Runtime

SAMPLES = ROOT / "tests/formats"
GRAPH = SAMPLES / "1/tiny.engine.swapped.onnx"
GROUPS = [["1/engine", "1/graph", "1/manifest"], ["config"]]
EARLIER = dict.fromkeys(["1/engine", "1/manifest", "config"], "earlier")
NEW = dict.fromkeys(["1/engine", "1/graph", "1/manifest", "config"], "new")
RENAMES = 5
"""The earlier manifest is moved aside, and then the four new files arrive."""

KILLED_RUN = f"""
import os, signal, sys
from pathlib import Path
from detrt.files import staged, together

replace, left = Path.replace, iter(range(int(sys.argv[1])))
Path.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL) if next(left, None) is None else replace(*paths)
with together():
    for group in {GROUPS}:
        with staged([Path(name) for name in group]) as folder:
            for name in group:
                (folder / Path(name).name).write_text("new")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "1").mkdir()
    for name, text in EARLIER.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def contents(folder):
    assert not list(folder.rglob(".detrt-*"))
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def write_all(folder):
    with together():
        for group in GROUPS:
            with staged([folder / name for name in group]) as scratch:
                for name in group:
                    (scratch / Path(name).name).write_text("new")


def kill_after(renames, folder):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, str(renames)], cwd=folder).returncode == -signal.SIGKILL


def on_rename(monkeypatch, numbers, act, *, after=False):
    replace, counter = Path.replace, itertools.count()

    def disturbed(source, target):
        is_chosen = next(counter) in numbers
        if after or not is_chosen:
            replace(source, target)
        if is_chosen:
            act(target)

    monkeypatch.setattr(Path, "replace", disturbed)


def fail(target):
    raise OSError(errno.EIO, os.strerror(errno.EIO), target)


def interrupt(_target):
    raise KeyboardInterrupt


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("number", range(RENAMES))
@pytest.mark.parametrize("after", [False, True])
def test_an_interrupt_raised_by_any_rename_leaves_the_earlier_files(folder, monkeypatch, number, after):
    on_rename(monkeypatch, [number], interrupt, after=after)
    with pytest.raises(KeyboardInterrupt):
        write_all(folder)
    assert contents(folder) == EARLIER


@pytest.mark.parametrize(("number", "has_links"), [*itertools.product(range(RENAMES), [True, False]), (6, False)])
def test_any_rename_that_fails_in_a_thread_leaves_the_earlier_files(folder, monkeypatch, number, has_links):
    on_rename(monkeypatch, [number], fail)
    if not has_links:
        monkeypatch.setattr(os, "link", lambda source, target, follow_symlinks: fail(target))
    with ThreadPoolExecutor() as pool, pytest.raises(detrt.MachineError, match=f"cannot write {folder}.*Input/output"):
        pool.submit(write_all, folder).result()
    assert contents(folder) == EARLIER


def test_renames_that_cannot_be_undone_are_finished_by_the_next_run(folder, monkeypatch):
    on_rename(monkeypatch, [2, 3], fail)
    with pytest.raises(detrt.MachineError):
        write_all(folder)
    assert [tidy(folder), tidy(folder / "1")] == [True, True]
    assert contents(folder) == NEW


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda stop: stop.name)
def test_a_signal_waits_until_all_the_new_files_have_arrived(folder, monkeypatch, stop):
    on_rename(monkeypatch, [1, 2], lambda _: signal.raise_signal(stop), after=True)
    earlier = signal.signal(stop, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write_all(folder)
    finally:
        assert signal.signal(stop, earlier) is signal.default_int_handler
    assert contents(folder) == NEW


@pytest.mark.parametrize("renames", range(RENAMES))
def test_the_next_reader_finishes_the_renames_of_a_killed_run(folder, tmp_path_factory, renames):
    kill_after(renames, folder)
    moved = folder.rename(tmp_path_factory.mktemp("moved") / "folder")
    with suppress(detrt.InputError):
        manifest.load(moved / "1/engine")
    assert {name: (moved / name).read_text() for name in NEW} == NEW
    tidy(moved)
    assert contents(moved) == NEW


def test_an_edit_made_after_a_kill_is_kept(folder):
    kill_after(2, folder)
    (folder / "config").write_text("edited")
    assert [tidy(folder), tidy(folder / "1")] == [True, True]
    assert contents(folder) == NEW | {"config": "edited"}


def test_only_the_folders_of_dead_runs_are_cleared(tmp_path):
    code = "import sys, pathlib, detrt.files as f\nwith f.staged([pathlib.Path('a.mp4')]) as s: print(s); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    (notes := tmp_path / ".detrt-notes").mkdir()
    with subprocess.Popen([sys.executable, "-uc", code], cwd=tmp_path, **pipes) as other:
        (video := Path(other.stdout.readline().strip(), "a.mp4")).write_text("half a video")
        with staged([tmp_path / "mine"]) as mine:
            (mine / "mine").write_text("whole")
            assert (tidy(tmp_path), video.exists()) == (False, True)
        other.kill()
    with staged([tmp_path / "next"]) as scratch:
        (scratch / "next").touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == [notes.name, "mine", "next"]


def test_a_full_disk_names_the_output_whatever_the_librarys_error(folder):
    with pytest.raises(detrt.MachineError) as failure, staged([folder / "config"]):
        raise RuntimeError("write failed: No space left on device (os error 28)")
    assert str(failure.value) == f"cannot write {folder / 'config'}: No space left on device"
    assert contents(folder) == EARLIER


@pytest.mark.parametrize("is_full", [False, True], ids=["unwritable", "full"])
def test_an_engine_is_built_without_its_timing_cache(monkeypatch, tmp_path, is_full):
    runtime, cache, notes = Runtime("tensorrt_rtx", "1", None), tmp_path / "cache", []
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setattr(builder, "in_child", lambda *arguments: (b"plan", bytes(1000)))
    earlier = timing_cache.path_for(runtime, None) if is_full else cache
    earlier.parent.mkdir(parents=True, exist_ok=True)
    earlier.write_text("earlier")
    with files_of_at_most(100):
        builder.build_engine(runtime, GRAPH, {}, BatchRange(1, 1, 1), tmp_path / "engine", notes.append)
    assert contents(tmp_path) == {"engine": "plan", str(earlier.relative_to(tmp_path)): "earlier"}
    assert notes[0].startswith(f"Not saving the timing cache {cache}")


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The folders in which a stand-in for the compiler has worked."""
    folders = []

    def compile_in(folder, _headers):
        folders.append(folder)
        (folder / "libdetrt_kernels.so").write_bytes(bytes(100))

    monkeypatch.setattr(plugin, "_compile", compile_in)
    monkeypatch.setattr(plugin, "require_matching_headers", lambda root: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "cache").write_text("not a folder")
    return folders


def test_the_kernels_are_compiled_once_in_a_spare_cache(compiled, tmp_path):
    library = plugin.build_libraries().kernel_library
    assert library.is_relative_to(tmp_path / f"detrt-cache-{os.geteuid()}")
    assert library == plugin.build_libraries().kernel_library == plugin.cached_libraries().kernel_library
    assert compiled == [library.parent]


def test_a_spare_cache_that_others_can_write_to_is_not_used(compiled):
    caches.spare_cache(create=True).chmod(0o777)
    with pytest.raises(detrt.MachineError, match=r"cache/detrt \(Not a directory\): set XDG_CACHE_HOME"):
        plugin.build_libraries()
    assert compiled == []


def test_both_caches_are_named_if_neither_has_room(compiled):
    with pytest.raises(detrt.MachineError, match=r"Not a directory.*detrt-cache-\d+ \(File too large"):  # noqa: SIM117
        with files_of_at_most(10):
            plugin.build_libraries()


@pytest.mark.parametrize(
    ("version", "field", "value", "words"),
    [
        (2, "format", "2", "format cannot be '2'"),
        (2, "format", None, "format is missing"),
        (2, "batch.opt", "many", "batch.opt cannot be 'many'"),
        (2, "batch.max", 2000, "batch must hold 1 <= min <= opt <= max <= 1024"),
        (2, "runtime.version", None, "runtime.version is missing"),
        (2, "inputs", {}, "inputs is empty"),
        (2, "inputs.images.dtype", "real", "inputs.images.dtype cannot be 'real'"),
        (2, "inputs.images.shape", [1, 3, 5000, 8], "inputs.images cannot be 1x3x5000x8: a side may be at most 4096"),
        (2, "description.signature", {"boxes": "a"}, "description.signature has roles"),
        (1, "check.steps", 3, "check.steps cannot be 3"),
        (1, "check.where", None, "check.where is missing"),
    ],
)
def test_an_error_in_a_manifest_names_the_field(tmp_path, version, field, value, words):
    fields = owner = json.loads((SAMPLES / f"{version}/tiny.engine.json").read_text())
    *parents, name = field.split(".")
    for parent in parents:
        owner = owner[parent]
    owner[name] = value
    if value is None:
        del owner[name]
    (tmp_path / "m.json").write_text(json.dumps(fields))
    with pytest.raises(detrt.InputError, match=words):
        manifest.read(tmp_path / "m.json")


@pytest.mark.parametrize("is_in_file", [False, True])
@pytest.mark.parametrize(
    ("shape", "words"),
    [((2000, 3, 8, 8), "the batch may be at most 1024"), ((1, 3, 8, 5000), "a side may be at most 4096")],
)
def test_limits_hold_on_every_command(command, shape, words, is_in_file):
    model = onnx.load(GRAPH)
    for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dimension.dim_param = "free"
        if is_in_file or size == 3:
            dimension.dim_value = size
    onnx.save(model, "model.onnx")
    shutil.copy(GRAPH, "other.onnx")
    Image.new("RGB", (8, 8)).save("picture.png")
    commands = [["swap", "-o", "out.onnx"], ["build"], ["compare"], ["inspect"], ["deepstream", "-o", "out"]]
    shapes = [] if is_in_file else ["--shapes", f"images:{'x'.join(map(str, shape))}"]
    results = {name: command(name, "model.onnx", *rest, *shapes) for name, *rest in commands}
    results["parity"] = command("parity", "other.onnx", "model.onnx", *shapes)
    if is_in_file:
        results["detect"] = command("detect", "model.onnx", "picture.png")
    found = {name: words in result.json["error"] or result.json["error"] for name, result in results.items()}
    assert found == dict.fromkeys(results, True)
    assert {result.status for result in results.values()} == {2}
