"""detrt's runners and comparison, through Polygraphy's own command line."""

import subprocess
import sys
from pathlib import Path

import pytest

import detrt
from benchmarks.scenes import annotated_scenes
from faults import swap_levels, with_fault
from manual import commands_under


@pytest.fixture(scope="module")
def folder(demo_onnx, tmp_path_factory):
    folder = tmp_path_factory.mktemp("polygraphy")
    (folder / "model.onnx").symlink_to(demo_onnx)
    (folder / "photos").mkdir()
    annotated_scenes(folder / "photos", 3)
    half = detrt.swap(demo_onnx, folder / "fp16.onnx", detrt.SwapOptions(precision="fp16")).output
    detrt.check_parity(demo_onnx, half, detrt.ParityOptions(save=folder / "model.engine.reference.npz"))
    return folder


def run(script, folder):
    path = f'PATH="{Path(sys.executable).parent}:$PATH"\n'
    done = subprocess.run(["bash", "-ec", path + script], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("heading", ["With Polygraphy", "With your own scripts"])
def test_the_manuals_commands_pass_a_sound_graph_and_fail_a_faulty_one(folder, heading):
    for plant, expected in ((lambda graph: None, 0), (swap_levels, 1)):
        with_fault(folder / "fp16.onnx", plant, folder / "model.engine.swapped.onnx")
        status, text = run(commands_under("docs/checking.md", heading), folder)
        assert (status, "Detections: " in text, "(limit " in text) == (expected, True, bool(expected)), text
        assert "will be ignored" not in text
        assert ("the original in PyTorch" in text) == (heading == "With Polygraphy")


def test_polygraphys_own_runner_takes_part_at_a_batch_and_one_after_the_other(folder):
    options = "--detrt-original --onnxrt --sequential-runners --input-shapes images:[3,3,160,160]"
    status, text = run(f"polygraphy run model.onnx {options} --detrt-options='--samples 4'", folder)
    assert (status, "Passed: 2/2 iterations" in text, "A pass is inconclusive" in text) == (0, True, True), text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--detrt-model absent.onnx", "absent.onnx"),
        ("--detrt-model demo --detrt-options=--colour", "No such option"),
        ("", "its own original"),
    ],
)
def test_bad_input_is_named_without_a_traceback(folder, options, words):
    status, text = run(f"polygraphy run model.onnx --detrt-original --detrt-candidate {options}", folder)
    assert (status, words in text, "Traceback" in text) == (1, True, False), text


def test_other_commands_of_polygraphy_are_as_they_were(folder):
    status, text = run("polygraphy run model.onnx --onnxrt --onnxrt", folder)
    assert (status, "pred_boxes" in text, "Detections" in text) == (0, True, False)
