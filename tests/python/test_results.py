"""What a result offers: its length, its masks, and supervision's form."""

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image, ImageDraw

import detrt
from detrt.detection.masks import run_lengths
from detrt.graph.passes.processing.forms import add_processing
from detrt.parity.graph_runner import graph_function
from detrt.progress import silent
from detrt.sources.original import open_original

WIDE = Image.new("RGB", (480, 224), (30, 40, 90))
ImageDraw.Draw(WIDE).ellipse([60, 50, 180, 170], fill="yellow")
ImageDraw.Draw(WIDE).rectangle([300, 70, 400, 170], fill="red")


def with_masks(demo_onnx, path, activation):
    """Each query's mask is its own box, on a grid of 40x40."""
    model, centres = onnx.load(demo_onnx), ",".join(str((n + 0.5) / 40) for n in range(40))
    tail = onnx.parser.parse_graph(
        f"""tail () => (float[batch,50,40,40] masks) {{
        shape = Constant <value = int64[5] {{0, 0, 4, 1, 1}}> () split = Reshape (pred_boxes, shape)
        five_x, five_y, five_w, five_h = Split <axis = 2> (split)
        xs = Constant <value = float[1,40] {{{centres}}}> () ys = Constant <value = float[40,1] {{{centres}}}> ()
        dx = Sub (xs, five_x) dy = Sub (ys, five_y) ax = Abs (dx) ay = Abs (dy) tx = Add (ax, ax) ty = Add (ay, ay)
        in_x = Sub (five_w, tx) in_y = Sub (five_h, ty) inside = Min (in_x, in_y)
        third = Constant <value = int64[1] {{2}}> () logits4 = Squeeze (inside, third)
        masks = {activation} (logits4) }}"""
    )
    model.graph.node.extend(tail.node)
    model.graph.output.extend(tail.output)
    onnx.save(model, path)
    return path


def assert_masks_fill_their_boxes(boxes, size):
    assert (len(boxes), boxes.mask.shape, boxes.mask.dtype) == (2, (2, *size[::-1]), bool)
    for mask, box in zip(boxes.mask, boxes.xyxy, strict=True):
        assert np.abs(Image.fromarray(mask).getbbox() - box).max() <= 2


@pytest.mark.parametrize(("activation", "resize"), [("Identity", "stretch"), ("Sigmoid", "pad")])
def test_masks_lie_on_their_objects_with_and_without_frames(demo_onnx, tmp_path, activation, resize):
    model, options = with_masks(demo_onnx, tmp_path / "a.onnx", activation), detrt.ModelOptions(resize=resize)
    (boxes,) = detrt.detect(model, WIDE, options=detrt.DetectOptions(run=detrt.RunOptions(model=options)))
    assert_masks_fill_their_boxes(boxes, WIDE.size)
    swapping = detrt.SwapOptions(model=options, frames=(224, 480), slim=False)
    framed = detrt.swap(model, tmp_path / "b.onnx", swapping).output
    narrow = WIDE.crop((0, 0, 420, 224))
    for boxes, image in zip(detrt.detect(framed, [WIDE, narrow]), [WIDE, narrow], strict=True):
        assert_masks_fill_their_boxes(boxes, image.size)
    check = detrt.check_parity(model, framed, detrt.ParityOptions(model=options, check=detrt.CheckOptions(samples=2)))
    assert (check.passed, "masks" in check.outputs) == (True, True), check.failures


def test_an_end_to_end_graph_keeps_every_other_output(demo_onnx, tmp_path):
    model = onnx.load(with_masks(demo_onnx, tmp_path / "a.onnx", "Identity"))
    tail = onnx.parser.parse_graph(
        """tail () => (float[batch,50,4] keypoints, float[batch,4] scores) {
        keypoints = Identity (pred_boxes) scores = ReduceMax <axes = [1], keepdims = 0> (pred_boxes) }"""
    )
    model.graph.node.extend(tail.node)
    model.graph.output.extend(tail.output)
    onnx.save(model, tmp_path / "a.onnx")
    network = open_original(tmp_path / "a.onnx", detrt.ModelOptions(), {}, silent).network()
    add_processing(network, silent)
    pixels = np.asarray(WIDE.resize((160, 160))).transpose(2, 0, 1)[None]
    outputs = graph_function(network)({"images": pixels, "orig_target_sizes": np.ones((1, 2), np.int64)})
    assert list(outputs) == ["labels", "boxes", "scores", "masks", "keypoints", "model_scores"]
    assert (outputs["masks"].shape, outputs["model_scores"].shape) == ((1, 50, 40, 40), (1, 4))
    centres = (outputs["boxes"][..., :2] + outputs["boxes"][..., 2:]) / 2
    assert np.abs(outputs["keypoints"][..., :2] - centres).max() < 1e-5


def test_masks_are_written_as_cocos_run_lengths_and_are_drawn(command, demo_onnx):
    coco = pytest.importorskip("faster_coco_eval.core.mask", reason="needs faster-coco-eval")
    WIDE.save("a.png")
    (entry,) = command("detect", with_masks(demo_onnx, "a.onnx", "Identity"), "a.png", "--save", ".").json
    (boxes,) = detrt.detect("a.onnx", WIDE)
    for mask, encoded in [*zip(boxes.mask, entry["mask"], strict=True), (~boxes.mask[0], run_lengths(~boxes.mask[0]))]:
        assert np.array_equal(coco.decode(coco.frPyObjects(encoded, 224, 480)), mask)
    assert np.abs(np.subtract(Image.open("a.boxes.jpg").getpixel((350, 140)), (255, 0, 0))).max() > 40


def test_results_have_a_length_and_become_supervisions(demo_onnx, tmp_path):
    pytest.importorskip("supervision", reason="needs supervision")
    blank = Image.new("RGB", (50, 40))
    for model, has_masks in ((demo_onnx, False), (with_masks(demo_onnx, tmp_path / "a.onnx", "Identity"), True)):
        for boxes, count in zip(detrt.detect(model, [WIDE, blank]), (2, 0), strict=True):
            converted = boxes.to_supervision()
            assert len(boxes) == len(converted) == count
            assert np.array_equal(converted.xyxy, boxes.xyxy)
            assert (converted["class_name"].tolist(), converted.mask is not None) == (boxes.class_name, has_masks)
