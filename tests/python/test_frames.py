"""Graphs and engines that take a camera's frames."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import skimage.data
from PIL import Image

import detrt
from detrt.conventions import SCALINGS, Conventions, Frames, InGraph, Preprocessing
from detrt.detection.channel_order import copy_frame
from detrt.detection.frames import FrameFeeder
from detrt.detection.quick_resize import quick_resize
from detrt.detection.resizing import preprocess, resize
from detrt.detection.scenes import draw_scene
from detrt.engine.rebuild import rebuild_command
from detrt.graph.compile import read_network, write_network
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.passes.processing.forms import take_frames
from detrt.parity.graph_runner import graph_function
from detrt.progress import silent
from signature_models import KINDS, with_signature

SIZE = (270, 480)
SCENES = [np.asarray(draw_scene(np.random.default_rng(seed)).image.resize(SIZE[::-1])) for seed in range(3)]
NOISE = np.random.default_rng(0).integers(0, 256, (2, 108, 190, 3), np.uint8)
PHOTO = Image.fromarray(skimage.data.coffee())
FEW = ("--samples", 4)


def pixels_in_graph(preprocessing, frames, size=(64, 48), channels=3, dtype="float", last=False):
    """Give frames to a detector whose "masks" are its own input, and return them as `[B, C, H, W]`."""
    shape = f"{size[0]},{size[1]},{channels}" if last else f"{channels},{size[0]},{size[1]}"
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]> g ({dtype}[B,{shape}] images) =>
        (float[B,{channels},1] pred_logits, float[B,{channels},4] pred_boxes, float[B,{channels},?,?] masks) {{
          planes = Transpose <perm = {[0, 3, 1, 2] if last else [0, 1, 2, 3]}> (images)
          masks = Cast <to = 1> (planes)
          peak = ReduceMax <axes = [2], keepdims = 0> (masks) top = ReduceMax <axes = [2]> (peak)
          pred_logits = Sub (top, top) pred_boxes = Concat <axis = 2> (top, top, top, top) }}"""
    )
    network = Network.from_onnx(model)
    network.conventions = Conventions(preprocessing)
    take_frames(network, silent, frames)
    return lambda batch: graph_function(network)({"images": np.ascontiguousarray(batch)})["masks"]


@pytest.mark.parametrize("size", [(64, 48), (108, 200), (150, 190)])
@pytest.mark.parametrize(
    "settings",
    [
        *({"resample": name} for name in ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")),
        {"antialias": False},
        {"antialias": False, "resample": "bicubic"},
        {"resize": "pad", "channels": "bgr", **SCALINGS["imagenet"]},
        {"limit": (40, 40)},
    ],
    ids=str,
)
def test_the_graph_makes_the_very_input_that_the_cpu_makes(settings, size):
    preprocessing = Preprocessing(**settings)
    expected = [preprocess(Image.fromarray(frame), size, preprocessing) for frame in NOISE]
    for channels, frames in (("rgb", NOISE), ("bgr", NOISE[..., ::-1])):
        actual = pixels_in_graph(preprocessing, Frames(NOISE.shape[1:3], channels), size)(frames)
        np.testing.assert_allclose(actual, expected, atol=1e-6, equal_nan=False)


def test_grey_models_and_models_that_take_bytes_get_their_pixels():
    resized = Image.fromarray(NOISE[0]).resize((48, 64), Image.Resampling.BILINEAR)
    raw, frames = Preprocessing(**SCALINGS["0-255"]), Frames(NOISE.shape[1:3], "bgr")
    assert np.array_equal(pixels_in_graph(raw, frames, channels=1)(NOISE[..., ::-1])[0, 0], resized.convert("L"))
    actual = pixels_in_graph(Preprocessing(), frames, dtype="uint8", last=True)(NOISE[..., ::-1])
    assert np.array_equal(actual[0].transpose(1, 2, 0), resized)


@pytest.mark.parametrize("settings", [{}, {"resample": "bicubic"}, {"antialias": False}, {"resize": "pad"}], ids=str)
def test_a_picture_of_another_size_reaches_the_model_without_a_second_blur(settings):
    preprocessing, frames, size = Preprocessing(**SCALINGS["0-255"], **settings), Frames((216, 300), "bgr"), (96, 128)
    arrays = {"images": np.empty((1, *frames.size, 3), np.uint8)}
    FrameFeeder("images", InGraph(preprocessing, size, frames), frames).fill(arrays, 0, PHOTO)
    in_graph, expected = pixels_in_graph(preprocessing, frames, size), preprocess(PHOTO, size, preprocessing)
    picture = slice(85 if "resize" in settings else None)  # The first row of the padding gets a little of its light.
    assert np.abs(in_graph(arrays["images"])[0] - expected)[:, picture].mean() < 0.25


def test_the_graphs_resize_compiles_into_one_kernel():
    pytest.importorskip("tensorrt_rtx", reason="needs tensorrt-rtx")
    from benchmarks.compiled_kernels import compiled_kernels
    from written_models import written_model

    body = """c = Conv <strides = [64, 64]> (images, w4x3x3x3) r = Reshape (c, i1_4_m1)
        pred_boxes = Transpose <perm = [0, 2, 1]> (r) pred_logits = Neg (pred_boxes)"""
    network = Network.from_onnx(written_model(body, outputs="pred_logits pred_boxes", images="1,3,640,640"))
    take_frames(network, silent, Frames((1080, 1920), "bgr"))
    assert [bool(kernel.multiply_adds) for kernel in compiled_kernels(network)].index(True) <= 2


@pytest.mark.parametrize("resample", ["bilinear", "bicubic", "lanczos"])
def test_the_quick_resize_keeps_pillows_pixels(resample):
    preprocessing, large = Preprocessing(resample=resample), PHOTO.resize((1501, 703))
    ours, pillows = (np.asarray(method(large, (640, 416), preprocessing), int) for method in (quick_resize, resize))
    assert np.abs(ours - pillows).max() <= 1
    assert (ours != pillows).mean() < 0.005
    assert quick_resize(PHOTO, (97, 64), preprocessing) == resize(PHOTO, (97, 64), preprocessing)


@pytest.mark.parametrize("frame", [NOISE[0], NOISE[0, :1, :1], NOISE[0, ::-1, 3:], np.tile(NOISE[0], (4, 2, 1))])
def test_a_reversed_frame_is_copied_exactly(frame):
    copy_frame(target := np.empty(frame.shape, np.uint8), frame[..., ::-1])
    assert np.array_equal(target, frame[..., ::-1])


def assert_same_boxes(actual, expected, pixels):
    assert sum(map(len, expected)) >= 3
    for found, wanted in zip(actual, expected, strict=True):
        first, second = (np.argsort(boxes.xyxy[:, 0]) for boxes in (found, wanted))
        assert found.class_id[first].tolist() == wanted.class_id[second].tolist()
        np.testing.assert_allclose(found.xyxy[first], wanted.xyxy[second], atol=pixels, equal_nan=False)


@pytest.mark.parametrize(
    ("kind", "resizing"), [*((kind, "stretch") for kind in KINDS), ("upstream", "pad"), ("rfdetr", "pad")]
)
def test_every_signature_gives_its_boxes_in_the_frames_pixels(demo_onnx, tmp_path, kind, resizing):
    source = with_signature(demo_onnx, kind, tmp_path / "a.onnx")
    options = detrt.ModelOptions(scaling="imagenet" if kind == "rfdetr" else "0-1", resize=resizing)
    with detrt.Detector(source, detrt.DetectOptions(run=detrt.RunOptions(model=options))) as plain:
        network, expected = read_network(source).network, plain([*SCENES, SCENES[0][:250]])
        network.conventions = plain.description
    take_frames(network, silent, Frames(SIZE))
    assert list(network.inputs) == ["images"]
    outputs = graph_function(network)({"images": np.stack(SCENES)})
    for boxes, scores, wanted in zip(outputs["boxes"], outputs["scores"], expected, strict=False):
        np.testing.assert_allclose(boxes[scores > 0.5], wanted.xyxy, atol=0.01, equal_nan=False)
    write_network(network, tmp_path / "frames.onnx")
    assert_same_boxes(detrt.detect(tmp_path / "frames.onnx", [*SCENES, SCENES[0][:250]]), expected, 4)


@pytest.fixture(scope="module")
def swapped(demo_swapped):
    options = detrt.SwapOptions(frames=SIZE, bgr=True, slim=False)
    return detrt.swap(demo_swapped, demo_swapped.with_name("frames.onnx"), options).output


def test_frames_in_either_order_give_the_originals_boxes(demo_onnx, swapped):
    expected, bgr = detrt.detect(demo_onnx, SCENES), np.ascontiguousarray(np.stack(SCENES)[..., ::-1])
    for model in (swapped, demo_onnx):
        with detrt.Detector(model) as detector:
            for results in (
                detector(SCENES),
                detector(bgr, channels="bgr"),
                detector(bgr[..., ::-1]),
                detector(map(Image.fromarray, SCENES)),
                detector(np.concatenate([bgr, np.full_like(bgr[..., :1], 255)], -1), channels="bgr"),
            ):
                assert_same_boxes(results, expected, 0.01)
            with pytest.raises(detrt.InputError, match="'rgb' or 'bgr'"):
                detector(SCENES, channels="BGRA")


@pytest.mark.parametrize("fault", [None, "colours", "one column", "filter"])
def test_the_check_covers_the_resize(demo_onnx, swapped, tmp_path, fault):
    network = read_network(swapped).network
    stated = network.conventions
    if fault in ("colours", "filter"):
        network = read_network(demo_onnx).network
        network.conventions = network.conventions.with_values("option", antialias=fault != "filter")
        take_frames(network, silent, Frames(SIZE, "rgb" if fault == "colours" else "bgr"))
        network.conventions = stated
    elif fault:
        for node in network.graph.nodes:
            if node.op == "Gather" and node.attrs.get("axis") == 2 and node.inputs[1].dtype == np.int32:
                node.inputs[1] = Editor(network.graph).constant(np.maximum(node.inputs[1].values - 1, 0))
    write_network(network, tmp_path / "a.onnx")
    options = detrt.ParityOptions(check=detrt.CheckOptions(samples=4))
    assert detrt.check_parity(demo_onnx, tmp_path / "a.onnx", options).passed == (fault is None)


def test_a_build_takes_frames_and_its_kept_files_build_for_any_other(command, demo_onnx, swapped):
    pytest.importorskip("tensorrt_rtx", reason="needs tensorrt-rtx")
    from detrt.engine import manifest

    words = ["--frames", "270x480", "--bgr", "--max-shapes", "images:2x270x480x3", "--precision", "fp32", "--no-slim"]
    assert command("build", demo_onnx, "-o", "a.engine", *words, *FEW).status == 0
    stored = manifest.load(Path("a.engine"))
    assert [(spec.dtype, spec.shape) for spec in stored.inputs.values()] == [("uint8", (None, 270, 480, 3))]
    assert (list(stored.outputs), stored.batch.max) == (["labels", "boxes", "scores"], 2)
    rebuild = rebuild_command(Path("a.engine"), stored, stored.batch)
    assert "--max-shapes images:2x270x480x3 --precision fp32 --frames 270x480 --bgr" in rebuild
    assert command("parity", "a.engine.reference.npz", swapped).status == 0

    other = command("build", "a.engine.swapped.onnx", "-o", "b.engine", "--frames", "200x120", *words[-3:])
    checks = other.json["manifest"]["graph_check"], other.json["manifest"]["check"]
    assert [check["passed"] for check in checks] == [True, True]
    assert checks[1]["detections"] > 0
    assert f"checked against {checks[0]['against']}" in checks[1]["against"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["swap", "PLAIN", "-o", "x.onnx", "--bgr"], "--bgr is for --frames"),
        (["swap", "PLAIN", "-o", "x.onnx", "--frames", "9000x9000"], "frames cannot be 9000"),
        (["swap", "FRAMES", "-o", "x.onnx", "--frames", "100x100"], "takes BGR frames 270 high and 480 wide"),
        (["build", "PLAIN", "--frames", "4000x4000", "--shapes", "images:64x4000x4000x3"], "too many"),
        (["detect", "FRAMES", "x.png", "--resize", "pad"], "to change --resize"),
    ],
)
def test_what_cannot_work_with_frames_is_named(command, demo_onnx, swapped, words, cause):
    result = command(*({"PLAIN": demo_onnx, "FRAMES": swapped}.get(word, word) for word in words))
    assert (result.status, cause in result.json["error"]) == (2, True), result.json
