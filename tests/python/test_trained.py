"""The main job and the kernel, on detectors that were trained on COCO and on real photographs.

They are other people's files, so they are not in the repository. docs/architecture.md says where they come from.
"""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from scipy.optimize import linear_sum_assignment

import detrt
from conftest import ROOT
from detrt.conventions import SCALINGS
from detrt.detection.images import read_image
from detrt.detection.signatures import read_batch
from detrt.engine import manifest
from detrt.graph.compile import read_network
from detrt.graph.editor import Editor
from detrt.model.kernel_library import KernelLibrary
from detrt.progress import silent
from detrt.sources.original import open_original
from detrt.system.machine import find_gpu
from faults import swap_levels, with_fault
from kernel_in_model import run_on_cpu, run_on_gpu, with_kernel
from native import built_library
from videos import read_video, write_video

ORIGINAL_AP = {"atto": 31.35, "femto": 39.54}
"""The AP points of each original on coco128, which show that it is fed and read rightly."""
MAX_AP_LOSS = 0.3
PHOTOGRAPHS = 16
MIN_SCORE = 0.25
LIMITS = {"fp32": (0.999, 0.001, 1.0), "fp16": (0.9, 0.1, 0.98)}
"""A detection agrees from this IoU on and within this error in its score, and this share of them must."""


@pytest.fixture(scope="module")
def trained():
    if not (folder := os.environ.get("DETRT_TRAINED")):
        pytest.skip("needs trained models: set DETRT_TRAINED to their folder")
    return Path(folder).resolve()


@pytest.fixture(scope="module", params=ORIGINAL_AP)
def size(request):
    return request.param


@pytest.fixture(scope="module")
def model(trained, size):
    return trained / f"deimv2_hgnetv2_{size}_coco.onnx"


@pytest.fixture(scope="module")
def photographs(trained):
    return trained / "coco128/images"


@pytest.fixture(scope="module")
def reference(model, photographs):
    original = open_original(model, detrt.ModelOptions(), {}, silent)
    return original.record(detrt.CheckOptions(images=photographs, samples=PHOTOGRAPHS), silent, views=1)


@pytest.fixture(scope="module")
def swapped(model, trained, tmp_path_factory):
    """Each precision's network. FP16's types are chosen on other photographs than it is judged on."""
    folder, networks = tmp_path_factory.mktemp("swapped"), {}
    for precision, images in (("fp32", None), ("fp16", trained / "coco50/images")):
        result = detrt.swap(model, folder / f"{precision}.onnx", detrt.SwapOptions(precision=precision, images=images))
        assert (result.attention_nodes, result.left_alone) == (3, [])
        networks[precision] = read_network(result.output).network
    return networks


@pytest.fixture(scope="module")
def kernel(native_build):
    if find_gpu():
        return partial(run_on_gpu, KernelLibrary(built_library(native_build, "libdetrt_kernels.so")))
    return partial(run_on_cpu, KernelLibrary(built_library(native_build, "libdetrt_kernels_cpu.so")))


def iou(first, second):
    lows, highs = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    overlap = (highs - lows).clip(0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (first, second)]
    return overlap / (areas[0][:, None] + areas[1] - overlap)


def agreeing_share(reference, run, precision):
    """Return the share of both sides' detections that the other side has too. NaN agrees with nothing."""
    (min_iou, max_score_error, _), samples = LIMITS[precision], reference.samples
    results = [run(samples.feeds(images)) for images in samples.batches(2)]
    joined = (
        {name: np.concatenate([part[name] for part in side]) for name in results[0]}
        for side in (reference.outputs, results)
    )
    sides = (read_batch(side, samples.sizes, reference.conventions) for side in joined)
    agreeing = total = 0
    for expected, actual in zip(*sides, strict=True):
        agree = (iou(expected.boxes, actual.boxes) >= min_iou) & (expected.labels[:, None] == actual.labels)
        agree &= np.abs(expected.scores - actual.scores.T) <= max_score_error
        for pairs, scores in ((agree, expected.scores), (agree.T, actual.scores)):
            detected = pairs[~(scores[:, 0] < MIN_SCORE)]
            agreeing += detected[linear_sum_assignment(detected, maximize=True)].sum()
            total += len(detected)
    assert total >= 10 * PHOTOGRAPHS
    return agreeing / total


@pytest.mark.parametrize("precision", LIMITS)
def test_the_kernel_gives_the_originals_detections(reference, swapped, kernel, precision):
    types = set()

    def recording_kernel(attention, inputs):
        types.add(inputs[0].dtype.name)
        return kernel(attention, inputs)

    share = agreeing_share(reference, with_kernel(swapped[precision], recording_kernel), precision)
    assert share >= LIMITS[precision][2]
    assert types == {precision.replace("fp", "float")}


def test_a_kernel_that_samples_half_a_pixel_off_fails(reference, swapped, kernel):
    def shifted_kernel(attention, inputs):
        half_pixel = 0.5 / max(attention.level_shapes[0])
        return kernel(attention, [*inputs[:3], inputs[3] + np.float32([half_pixel, half_pixel, 0, 0])])

    assert agreeing_share(reference, with_kernel(swapped["fp16"], shifted_kernel), "fp16") < LIMITS["fp16"][2]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_photographs_show_the_scaling_but_copies_of_one_do_not(trained, photographs, scaling, tmp_path):
    """Atto takes pixels from 0 to 1, so the nodes that are put before it undo the scaling."""
    values, model = SCALINGS[scaling], onnx.load(trained / "deimv2_hgnetv2_atto_coco.onnx")
    for node in model.graph.node:
        node.input[:] = ["pixels" if name == "images" else name for name in node.input]
    for op, name, ends in (("Add", "mean", ("spread", "pixels")), ("Mul", "std", ("images", "spread"))):
        constant = np.float32(values[name]).reshape(3, 1, 1) / np.float32(255 * values["scale"])
        model.graph.initializer.append(onnx.numpy_helper.from_array(constant, name))
        model.graph.node.insert(0, onnx.helper.make_node(op, [ends[0], name], [ends[1]]))
    onnx.save(model, path := tmp_path / "model.onnx")

    files = sorted(photographs.iterdir())
    with detrt.Detector(path, examples=files) as detector:
        assert detector.description == detector.description.with_values("measurement", **values)
        assert detector.description.origins["scale"] == "measurement"
    with pytest.raises(detrt.InputError, match="--scaling"):
        detrt.Detector(path, examples=files[:1] * 8)


@pytest.mark.skipif(not (find_spec("tensorrt_rtx") or find_spec("tensorrt")), reason="needs tensorrt or tensorrt-rtx")
def test_the_main_job_keeps_the_ap(model, size, trained, photographs, tmp_path):
    engine = tmp_path / "model.engine"
    arguments = [model, "-o", engine, "--images", trained / "coco50/images"]
    subprocess.run([sys.executable, ROOT / "scripts/build_engine.py", *arguments], check=True)
    built = manifest.load(engine)
    assert (built.precision, built.attention_nodes, built.check.verdict) == ("fp16", 3, "passed")
    assert len(built.overflowing) == (size == "femto")  # One of its self-attention's matmuls overflows FP16.

    result = engine if built.check.checked == "engine" else manifest.kept_files(engine)[0]
    scores = detrt.evaluate([model, result], trained / "coco128/instances.json", photographs)
    before, after = (100 * each.metrics["AP"] for each in scores.models)
    assert abs(before - ORIGINAL_AP[size]) <= 0.05
    assert after >= before - MAX_AP_LOSS


@pytest.fixture(scope="module")
def femto(trained, tmp_path_factory):
    """The original, and its FP16 graph with types that were chosen on generated pictures."""
    model = trained / "deimv2_hgnetv2_femto_coco.onnx"
    return model, detrt.swap(
        model, tmp_path_factory.mktemp("femto") / "a.onnx", detrt.SwapOptions(precision="fp16")
    ).output


def test_types_from_generated_pictures_hold_on_photographs(femto, photographs):
    result = detrt.check_parity(*femto, detrt.ParityOptions(check=detrt.CheckOptions(images=photographs)))
    assert (result.verdict, result.inputs) == ("passed", f"32 images of {photographs}, each in 4 views")


def test_generated_pictures_cannot_pass_a_graph_but_fail_one_with_wrong_attention(femto, tmp_path):
    options = detrt.ParityOptions(save=tmp_path / "generated.npz")
    assert detrt.check_parity(*femto, options).verdict == "inconclusive"
    assert not detrt.check_parity(options.save, with_fault(femto[1], swap_levels, tmp_path / "faulty.onnx")).passed


def test_losing_the_bottom_fifth_fails_and_its_loss_is_estimated(femto, photographs, tmp_path):
    def lose_the_bottom(graph):
        named, sizes = {tensor.name: tensor for tensor in graph.outputs}, graph.inputs[1]
        editor, scores = Editor(graph), named["scores"]
        edges = editor.add("Gather", [named["boxes"], editor.integers([1, 3])], axis=2)
        centres = editor.add("MatMul", [edges, editor.constant(np.float32([0.5, 0.5]) / np.float32(0.8))])
        heights = editor.cast(editor.add("Gather", [sizes, editor.integers([1])], axis=1), np.float32)
        is_kept = editor.variable(bool)
        editor.add("Less", [centres, heights], is_kept)
        editor.add("Mul", [editor.detach(scores), editor.cast(is_kept, np.float32)], scores)

    faulty = with_fault(femto[1], lose_the_bottom, tmp_path / "faulty.onnx")
    result = detrt.check_parity(femto[0], faulty, detrt.ParityOptions(check=detrt.CheckOptions(images=photographs)))
    assert (result.passed, "from the top" in result.failures[0]) == (False, True)
    assert "goes wrong is scores, from Mul" in result.diagnosis
    assert result.loss.estimated > 1


def test_a_videos_frames_give_the_boxes_that_they_give_as_pictures(command, trained, photographs):
    """The graph that takes frames must find them too."""
    model, files = trained / "deimv2_hgnetv2_femto_coco.onnx", sorted(photographs.iterdir())[:6]
    write_video("a.mp4", [np.asarray(read_image(file).resize((960, 540))) for file in files])
    Path("pictures").mkdir()
    for number, (_, pixels) in enumerate(read_video("a.mp4")):
        Image.fromarray(pixels).save(f"pictures/{number}.png", compress_level=0)
    assert command("swap", model, "-o", "frames.onnx", "--frames", "540x960", "--bgr", "--no-slim").status == 0
    expected = command("detect", model, "pictures").json
    assert sum(len(entry["xyxy"]) for entry in expected) >= 10
    for detector in (model, "frames.onnx"):
        for found, wanted in zip(command("detect", detector, "a.mp4").json, expected, strict=True):
            assert found["class_id"] == wanted["class_id"]
            np.testing.assert_allclose(found["xyxy"], wanted["xyxy"], atol=0.02, equal_nan=False)
