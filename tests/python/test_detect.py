"""`detrt detect` and `detrt.Detector`, on the CPU."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import skimage.data
import torch
from PIL import Image, ImageDraw
from transformers import AutoModelForObjectDetection, RTDetrImageProcessorPil

import detrt
from detrt import DetectOptions, Detector, InputError, RunOptions
from detrt.cli.main import cli
from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.detection.backend import Backend
from detrt.detection.boxes import decode
from detrt.detection.feeding import Placement
from detrt.detection.pipeline import Pipeline
from detrt.detection.scenes import draw_scene
from detrt.graph.compile import read_network, write_network
from detrt.graph.passes.preparation import fix_batch
from detrt.graph.passes.processing.forms import add_processing
from detrt.model.transformers_folder import DEMO
from detrt.progress import silent
from detrt.shapes import BatchRange
from detrt.tensors import TensorSpec
from signature_models import KINDS, with_signature

PHOTOS = [Path(skimage.data.__file__).parent / name for name in ("coffee.png", "rocket.jpg", "coins.png")]
SCENES = [draw_scene(np.random.default_rng(seed)).image for seed in range(7)]
DISC, SQUARE = [60, 50, 180, 170], [300, 70, 400, 170]


@pytest.fixture(scope="module")
def wide():
    image = Image.new("RGB", (480, 220), (30, 40, 90))
    ImageDraw.Draw(image).ellipse(DISC, fill="yellow")
    ImageDraw.Draw(image).rectangle(SQUARE, fill="red")
    return image


@pytest.fixture(scope="module")
def detector(demo_onnx):
    with Detector(demo_onnx) as opened:
        yield opened


def assert_same(actual, expected, pixels=0.01):
    for found, wanted in zip(actual, expected, strict=True):
        assert found.class_id.tolist() == wanted.class_id.tolist()
        np.testing.assert_allclose(found.xyxy, wanted.xyxy, atol=pixels, equal_nan=False)
        np.testing.assert_allclose(found.confidence, wanted.confidence, atol=1e-4, equal_nan=False)


def assert_finds_both(boxes):
    order = boxes.class_id.argsort()
    assert boxes.class_id[order].tolist() == [0, 1]
    assert np.abs(boxes.xyxy[order] - [DISC, SQUARE]).max() <= 5


def rewritten(path, change, output):
    network = read_network(path).network
    change(network)
    write_network(network, output)
    return output


def with_processing(network, conventions):
    network.conventions = conventions
    add_processing(network, silent)


@pytest.mark.parametrize("model", ["demo", "onnx"])
def test_photographs_give_what_transformers_gives(model, demo_onnx):
    processor, theirs = RTDetrImageProcessorPil.from_pretrained(DEMO), AutoModelForObjectDetection.from_pretrained(DEMO)
    images = [Image.open(path).convert("RGB") for path in PHOTOS]
    with torch.no_grad():
        outputs = theirs(**processor(images, return_tensors="pt"))
    results = processor.post_process_object_detection(outputs, 0.1, [image.size[::-1] for image in images])
    expected = [SimpleNamespace(xyxy=r["boxes"], confidence=r["scores"], class_id=r["labels"]) for r in results]
    assert sum(len(wanted.xyxy) for wanted in expected) >= 10
    assert_same(Detector(demo_onnx if model == "onnx" else model, DetectOptions(threshold=0.1))(PHOTOS), expected, 0.05)


@pytest.mark.parametrize("focal", [True, False])
def test_decoding_is_that_of_transformers(focal):
    torch.manual_seed(0)
    logits, boxes = torch.randn(1, 30, 9) * 2, torch.rand(1, 30, 4)
    # transformers takes its softmax over the wrong axis of a batch, so it is given one that is taken already.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "softmax", lambda x: x.softmax(-1))
        outputs = SimpleNamespace(logits=logits, pred_boxes=boxes)
        (wanted,) = RTDetrImageProcessorPil().post_process_object_detection(outputs, 0.2, [(100, 300)], focal)
    order = wanted["scores"].argsort(descending=True)
    expected = SimpleNamespace(
        xyxy=wanted["boxes"][order], confidence=wanted["scores"][order], class_id=wanted["labels"][order]
    )
    how, arrays = Conventions(scores="sigmoid" if focal else "softmax"), {"l": logits[0].numpy(), "b": boxes[0].numpy()}
    assert_same([decode("", arrays, Placement((300, 100)), Signature(logits="l", boxes="b"), how, 0.2)], [expected])


@pytest.mark.parametrize("kind", KINDS)
def test_each_familys_boxes_land_right_with_and_without_processing_in_the_graph(kind, demo_onnx, wide, tmp_path):
    path = with_signature(demo_onnx, kind, tmp_path / "model.onnx")
    run = detrt.RunOptions(model=detrt.ModelOptions(scaling="0-1" if kind == "transformers" else None))
    plain = Detector(path, DetectOptions(run=run, threshold=0.03))
    assert_finds_both(Detector(path, DetectOptions(run=run))(wide)[0])
    whole = rewritten(path, lambda model: with_processing(model, plain.description), tmp_path / "whole.onnx")
    assert onnx.load(whole).graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    assert_same(Detector(whole, DetectOptions(threshold=0.03))([wide, PHOTOS[0]]), plain([wide, PHOTOS[0]]), 0.05)


@pytest.mark.parametrize(
    "how", [Conventions(Preprocessing("pad")), Conventions(scores="softmax")], ids=["pad", "softmax"]
)
def test_padding_and_softmax_hold_in_the_graph_too(how, demo_onnx, wide, tmp_path):
    path = rewritten(demo_onnx, lambda model: setattr(model, "conventions", how), tmp_path / "model.onnx")
    whole = rewritten(path, lambda model: with_processing(model, how), tmp_path / "whole.onnx")
    options = DetectOptions(threshold=0.9)
    (found,) = Detector(path, options)(wide)
    assert np.abs(found.xyxy - DISC).max(1).min() <= 5
    assert_same(Detector(whole, options)(wide), [found])


@pytest.mark.parametrize("fixed", [False, True])
def test_batches_with_holes_give_what_single_images_give(fixed, detector, demo_onnx, tmp_path):
    path = rewritten(demo_onnx, lambda model: fix_batch(model, 3) if fixed else None, tmp_path / "model.onnx")
    batched = Detector(path, DetectOptions(run=RunOptions(batch=3)))
    with pytest.raises(detrt.UnreadableImagesError, match=r"lost\.png.*; image 3") as failure:
        batched([SCENES[0], tmp_path / "lost.png", SCENES[1], np.zeros(5), *SCENES[2:7]][:7])
    assert_same([boxes for boxes in failure.value.results if not boxes.error], detector(SCENES[:5]))


def test_every_kind_of_input_gives_the_same_boxes(detector, wide, tmp_path):
    wide.save(tmp_path / "Ünï 图.PNG")
    (tmp_path / "notes.txt").write_text("no picture")
    (tmp_path / "a folder.jpg").mkdir()
    array = np.asarray(wide)
    results = detector([tmp_path, str(tmp_path / "Ünï 图.PNG"), wide, array, np.stack([array, array]), iter([wide])])
    assert [Path(boxes.image).name for boxes in results] == ["Ünï 图.PNG"] * 2 + [f"image {n}" for n in range(2, 7)]
    assert_same(results, detector(array) * 7)
    assert sorted(results[0].class_name) == ["disc", "square"]
    assert detector([]) == []
    with pytest.raises(InputError, match="its shape is 3x8x8"):
        detector(torch.zeros(3, 8, 8))


def test_threads_and_abandoned_streams_share_a_detector(demo_onnx):
    with Detector(demo_onnx) as shared:
        expected, paused = shared(SCENES), shared.stream(SCENES)
        first = next(paused)
        next(shared.stream(SCENES[::-1]))
        with ThreadPoolExecutor(3) as pool:
            assert_same([found for (found,) in pool.map(shared, SCENES)], expected)
        assert_same([first, *paused], expected)
        left = shared.stream(SCENES)
        next(left)
    for late in (lambda: shared(SCENES[0]), lambda: next(left)):
        with pytest.raises(InputError, match="closed"):
            late()


def test_buffers_and_memory_stay_flat_and_reading_runs_ahead():
    given, allocated, read = TensorSpec("uint8", (None, 3, 8, 8)), [], []
    outputs = {"pred_logits": np.ones((1, 4, 2), np.float32), "pred_boxes": np.ones((1, 4, 4), np.float32)}

    def allocate(batch):
        allocated.append(batch)
        return {"images": np.empty(given.at_batch(batch), np.uint8)}

    backend = Backend("", {"images": given}, BatchRange(1, 1, 1), allocate, lambda _: outputs, lambda: None)
    pipeline, frame = Pipeline(backend, Conventions()), Image.new("RGB", (8, 8))
    stream = pipeline.detect((read.append(n) or frame for n in range(100)), 0.5)
    next(stream)
    assert 1 < len(read) <= 9
    assert len(list(stream)) == 99
    before = len(allocated)
    tracemalloc.start()
    boxes = sum(len(found.xyxy) for _ in range(1000) for found in pipeline.detect(frame, 0.5))
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (boxes, len(allocated)) == (4000, before)
    assert grown < 200_000
    outputs["pred_logits"][0, 3, 1] = np.nan
    with pytest.raises(InputError, match="NaN"):
        list(pipeline.detect(frame, 0.5))


def test_the_command_names_broken_files_and_keeps_the_rest(command, demo_onnx, wide):
    Path("in").mkdir()
    for name in ("a.png", "a.jpg", "a.boxes.jpg"):
        wide.save(f"in/{name}")
    Path("in/cut.png").write_bytes(Path("in/a.png").read_bytes()[:400])
    Path("in/page.jpg").write_text("<html>")
    before = {path: path.read_bytes() for path in Path("in").iterdir()}
    result = command("detect", demo_onnx, "in", "--save", "in")
    assert result.status == 2
    assert [Path(entry["image"]).name for entry in result.json if "error" in entry] == ["cut.png", "page.jpg"]
    assert "Error: in/cut.png" in result.text
    assert [sorted(entry["class_name"]) for entry in result.json[:3]] == [["disc", "square"]] * 3
    assert result.json[0].keys() == {"image", "xyxy", "confidence", "class_id", "class_name"}
    assert all(path.read_bytes() == content for path, content in before.items())
    pictures = set(Path("in").iterdir()) - before.keys()
    assert len(pictures) == 3
    assert all(np.abs(np.asarray(Image.open(path), int) - wide).max() > 100 for path in pictures)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--threshold", "nan"], "threshold cannot be nan"), (["--batch", 0], "batch cannot be 0"), (["."], "no images")],
)
def test_bad_options_are_named(command, demo_onnx, arguments, cause):
    result = command("detect", demo_onnx, PHOTOS[0], *arguments)
    assert result.status == 2
    assert cause in result.json["error"]


def test_detecting_needs_no_optional_package(demo_swapped):
    blocked = ["torch", "transformers", "cuda", "tensorrt_rtx", "matplotlib", "jinja2", "faster_coco_eval", "pynvml"]
    start = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from detrt.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", start, "detect", demo_swapped, PHOTOS[2]], capture_output=True, text=True
    )
    assert (done.returncode, " disc " in done.stdout) == (0, True)


def test_cuda_graphs_are_on_by_default():
    assert detrt.DetectOptions().run.cuda_graphs
    assert cli.commands["detect"].make_context("detect", ["model.engine", "image.png"]).params["cuda_graphs"]
