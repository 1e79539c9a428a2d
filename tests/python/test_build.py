"""The main job, with real TensorRT-RTX engines."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

from conftest import ROOT
from detrt import MachineError
from detrt.detection.scenes import draw_scene
from detrt.engine import manifest
from detrt.engine.rebuild import rebuild_command
from detrt.system.child_process import in_child
from detrt.system.machine import find_gpu
from faults import change_output, with_fault
from models import export_transformers, operators, shift_half_a_pixel

pytestmark = [
    pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx"),
    pytest.mark.skipif(
        find_gpu() is not None, reason="needs a machine without a GPU; scripts/gpu_check.sh has the rest"
    ),
]


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_demo_gives_an_engine_a_manifest_and_what_a_jetson_needs(command):
    result = command("build", "demo", "--precision", "fp32", "--max-shapes", "images:5x3x160x160")
    assert result.status == 0
    suffixes = ("", ".json", ".swapped.onnx", ".reference.npz")
    assert files().keys() == {"demo.rtx.engine" + suffix for suffix in suffixes}
    assert "has NOT run" in result.text
    assert operators("demo.rtx.engine.swapped.onnx")["MSDeformableAttention"] == 3
    made = manifest.load(Path("demo.rtx.engine"))
    assert (made.precision, made.attention.path, made.runtime.module) == ("fp32", "portable", "tensorrt_rtx")
    assert (made.batch.min, made.batch.max, made.inputs["images"].shape) == (1, 5, (None, 3, 160, 160))
    assert made.description.class_names == ("disc", "square", "triangle")
    assert (made.check.passed, made.check.checked) == (True, "graph")
    assert "PyTorch" in made.check.against
    assert ([step.batch for step in made.check.steps], made.check.verdict) == ([1, 2, 3, 4, 5], "passed")
    assert sum(step.matched for step in made.check.steps) >= made.check.detections >= 50
    assert list(Path(os.environ["XDG_CACHE_HOME"]).glob("detrt/timing/*.cache"))

    before = files()
    kept = ["demo.rtx.engine.swapped.onnx", "--reference", "demo.rtx.engine.reference.npz"]
    without_torch = "import sys; sys.modules['torch'] = None; from detrt.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", without_torch, "build", *kept], check=True)
    again = manifest.load(Path("demo.rtx.engine"))
    assert (again.precision, again.check.against, again.description) == ("fp16", made.check.against, made.description)
    assert all(files()[name] == before[name] for name in kept[::2])
    assert command("parity", "demo", "demo.rtx.engine").status == 3


def test_the_default_is_fp16_with_one_float_input_and_its_graph_builds_in_fp32_too(command):
    made = command("build", "demo", "-o", "a.engine", "--size", "160x224", "--max-shapes", "images:2x3x160x224").json[
        "manifest"
    ]
    assert (made["precision"], made["inputs"]) == (
        "fp16",
        {"images": {"dtype": "float32", "shape": [None, 3, 160, 224]}},
    )
    assert made["description"]["preprocessing"]["resize"] == "stretch"
    again = command("build", "a.engine.swapped.onnx", "-o", "a.engine", "--precision", "fp32").json["manifest"]
    assert (again["precision"], again["accuracy"], again["check"]["against"]) == (
        "fp32",
        "fp16",
        made["check"]["against"],
    )


def test_the_script_builds_transformers_export(small_model, tmp_path):
    original = export_transformers(small_model, tmp_path / "model.onnx", dynamic=False)
    engine = tmp_path / "new folder" / "möd'el.engine"
    subprocess.run([sys.executable, ROOT / "scripts/build_engine.py", original, "-o", engine], check=True)
    made = manifest.load(engine)
    assert "ONNX Runtime" in made.check.against
    assert (made.batch.min, made.batch.max, list(made.inputs)) == (2, 2, ["pixel_values"])


def test_the_printed_command_rebuilds_that_engine_and_loses_nothing(command, small_model):
    export_transformers(small_model, "model.onnx")
    options = ["--attention", "portable", "--std", "1,1,0.5", "--max-shapes", "pixel_values:2x3x96x128", "--samples", 2]
    assert command("build", "model.onnx", "-o", "out/my model.plan", *options).status == 0
    engine = Path("out/my model.plan")
    first, kept = manifest.load(engine), [path.read_bytes() for path in manifest.kept_files(engine)]
    assert (first.source.model, first.source.assumed) == ("model.onnx", [])
    assert {name: first.description.origins[name] for name in ("mean", "std")} == {
        "mean": "unknown",
        "std": "option",
    }
    assert first.rewrites
    for path in (engine, manifest.path_beside(engine), Path("model.onnx")):
        path.unlink()  # Only the kept files travel to another machine.

    assert command(*shlex.split(rebuild_command(engine, first, first.batch))[1:]).status == 0
    again = manifest.load(engine)
    assert replace(again, engine_sha256="", check=None) == replace(first, engine_sha256="", check=None)
    assert again.description.origins == first.description.origins
    assert [path.read_bytes() for path in manifest.kept_files(engine)] == kept
    assert list(Path().iterdir()) == [Path("out")]


def test_a_checkout_that_is_not_installed_builds(demo_swapped, tmp_path):
    """No package's metadata can be found, as for a checkout or for ONNX Runtime under a Jetson wheel's name."""
    script = """
import importlib.metadata as metadata
find = metadata.Distribution.from_name
metadata.Distribution.from_name = lambda name: find("absent" if name in ("detrt", "onnxruntime") else name)
from detrt.cli.main import main
main()"""
    arguments = ["build", demo_swapped, "-o", tmp_path / "a.engine", "--samples", "1"]
    for words in (arguments, ["--version"]):
        subprocess.run([sys.executable, "-c", script, *words], check=True)
    assert manifest.load(tmp_path / "a.engine").versions["detrt"] == version("detrt")


def test_a_failed_check_writes_nothing(command, monkeypatch):
    from detrt.model import export

    sound = export.export_network

    def faulty(checkpoint):
        with monkeypatch.context() as patch:
            shift_half_a_pixel(patch)
            return sound(checkpoint)

    monkeypatch.setattr(export, "export_network", faulty)
    result = command("build", "demo", "-o", "demo.engine")
    assert result.status == 1
    assert "are missing" in result.json["error"]
    assert (result.json["check"]["verdict"], result.json["check"]["checked"]) == ("failed", "graph")
    assert files() == {}


def test_a_kept_graph_is_never_its_own_original(command, demo_onnx):
    assert command("build", demo_onnx, "-o", "m.engine").status == 0
    kept = Path("m.engine.swapped.onnx")
    with_fault(kept, lambda graph: change_output(graph, 1, "Mul", 1.2), kept)
    draw_scene(np.random.default_rng(0)).image.save("scene.png")
    before = files()
    assert command("build", kept, "-o", "m.engine").status == 1
    for option in (["--images", "."], ["--samples", 4]):
        result = command("build", kept, "-o", "m.engine", *option)
        assert (result.status, "start from the original" in result.json["error"]) == (2, True)
    assert files() == before
    result = command("build", kept.rename("renamed.onnx"), "-o", "m.engine", "--images", ".")
    assert (result.status, "cannot be its own original" in result.json["error"]) == (2, True)


def test_the_plugin_cannot_be_had_without_tensorrt(command, demo_onnx):
    result = command("build", demo_onnx, "--attention", "plugin")
    assert (result.status, files()) == (3, {})
    assert "takes no plugins" in result.json["error"]


def test_a_graph_that_tensorrt_cannot_parse_is_bad_input(command, demo_swapped):
    model = onnx.load(demo_swapped)
    model.graph.node.append(onnx.helper.make_node("Det", ["images"], ["determinants"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("determinants", onnx.TensorProto.FLOAT, ["batch", 3]))
    onnx.save(model, "model.onnx")
    result = command("build", "model.onnx", "--samples", 1)
    assert (result.status, list(files())) == (2, ["model.onnx"])
    assert "cannot parse" in result.json["error"]


def test_a_file_that_is_no_timing_cache_is_not_overwritten(command, demo_swapped):
    shutil.copy(demo_swapped, "notes")
    result = command("build", demo_swapped, "--timing-cache", "notes", "--samples", 1)
    assert (result.status, files()) == (2, {"notes": demo_swapped.read_bytes()})
    assert "timing cache" in result.json["error"]


def abort(progress):
    progress("about to abort")
    os.write(2, b"last words\n")
    os.abort()


def test_an_abort_in_the_child_becomes_a_message():
    steps = []
    with pytest.raises(MachineError, match=r"Building failed: its process was stopped by SIGABRT\n  last words"):
        in_child("Building", abort, {}, steps.append)
    assert steps == ["about to abort"]
