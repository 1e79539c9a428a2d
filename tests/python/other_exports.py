"""The demo under the inputs and outputs of other teams' exports, and a wide picture whose boxes are known."""

import numpy as np
import onnx
from PIL import Image, ImageDraw

import detrt
from faults import wrapped

NAMES = ("disc", "square", "triangle")
TRUTH = np.array([[50, 150, 170, 270], [260, 40, 380, 160], [450, 130, 590, 260]])
IMAGES = "float[N,3,160,160] images"
RANKED = "int64[N,50] labels, float[N,50,4] boxes, float[N,50] scores"
DECODE = """
    probabilities = Sigmoid (pred_logits)
    score = ReduceMax <axes = [2]> (probabilities)
    index = ArgMax <axis = 2> (probabilities)
    label = Cast <to = 1> (index)
    scores = ReduceMax <axes = [2], keepdims = 0> (probabilities)
    labels = ArgMax <axis = 2, keepdims = 0> (probabilities)
    corner_matrix = Constant <value = float[4,4] {1,0,1,0, 0,1,0,1, -0.5,0,0.5,0, 0,-0.5,0,0.5}> ()
    corners = MatMul (pred_boxes, corner_matrix)
    side = Constant <value = float {160}> ()
    corner_pixels = Mul (corners, side)
"""
UNDO_IMAGENET = """
    imagenet_mean = Constant <value = float[3,1,1] {0.485, 0.456, 0.406}> ()
    imagenet_std = Constant <value = float[3,1,1] {0.229, 0.224, 0.225}> ()
    spread = Mul (images, imagenet_std)
    pixels = Add (spread, imagenet_mean)
"""


def scaled_by(sizes, order):
    return f"""sides = Cast <to = 1> ({sizes})
        order = Constant <value = int64[1,4] {{{order}, {order}}}> ()
        factors = Gather <axis = 1> (sides, order)
        boxes = Mul (corners, factors)
    """


def with_background(pads):
    return f"""pads = Constant <value = int64[6] {{{pads}}}> ()
        padded = Pad (pred_logits, pads)
        shift = Constant <value = float {{5}}> ()
        logits = Add (padded, shift)
    """


_PADDLE = """original_size = Div (im_shape, scale_factor)
    rows = Concat <axis = 2> (label, score, boxes)
    flat = Constant <value = int64[2] {-1, 6}> ()
    bbox = Reshape (rows, flat)
    batch = Shape <end = 1> (rows)
    bbox_num = ConstantOfShape <value = int32[1] {50}> (batch)
"""
_NMS = """by_class = Transpose <perm = [0, 2, 1]> (probabilities)
    most = Constant <value = int64[1] {20}> ()
    overlap = Constant <value = float[1] {0.6}> ()
    least = Constant <value = float[1] {0.3}> ()
    kept = NonMaxSuppression (corners, by_class, most, overlap, least)
    query_column = Constant <value = int64 {2}> ()
    queries = Gather <axis = 1> (kept, query_column)
    rows = Concat <axis = 2> (corner_pixels, score, label)
    zero = Constant <value = int64 {0}> ()
    first = Gather (rows, zero)
    detections = Gather (first, queries)
"""
_CAMERA = "camera = Constant <value = float[4] {1920, 1080, 1920, 1080}> ()\nboxes = Mul (corners, camera)"
_LOGITS = "float[N,50,4] logits, float[N,50,4] pred_boxes"
EXPORTS = {
    "upstream": (RANKED, scaled_by("orig_target_sizes", "0, 1"), f"{IMAGES}, int64[N,2] orig_target_sizes"),
    "height first": (RANKED, scaled_by("orig_target_sizes", "1, 0"), f"{IMAGES}, int64[N,2] orig_target_sizes"),
    "sizes that are ignored": (RANKED, "boxes = Identity (corner_pixels)", f"{IMAGES}, int64[N,2] orig_target_sizes"),
    "constant sizes": (RANKED, "boxes = Identity (corner_pixels)"),
    "a camera's constant size": (RANKED, _CAMERA),
    "fractions under upstream's names": (RANKED, "boxes = Identity (corners)"),
    "centres under upstream's names": (RANKED, "boxes = Mul (pred_boxes, side)"),
    "Paddle": (
        "float[M,6] bbox, int32[N] bbox_num",
        _PADDLE.replace("rows =", scaled_by("original_size", "1, 0") + "rows =", 1),
        f"float[N,2] im_shape, {IMAGES}, float[N,2] scale_factor",
    ),
    "mmdeploy": ("float[N,50,5] dets, int64[N,50] labels", "dets = Concat <axis = 2> (corner_pixels, score)"),
    "DeepStream-Yolo": ("float[N,50,6] output", "output = Concat <axis = 2> (corner_pixels, score, label)"),
    "the label before the score": ("float[N,50,6] output", "output = Concat <axis = 2> (corner_pixels, label, score)"),
    "NMS": ("float[K,6] detections", _NMS, "float[1,3,160,160] images"),
    "softmax": (_LOGITS, with_background("0,0,0, 0,0,1")),
    "softmax with the background first": (_LOGITS, with_background("0,0,1, 0,0,0")),
    "a softmax in the graph": (
        _LOGITS,
        with_background("0,0,0, 0,0,1").replace("logits =", "raw =") + "logits = Softmax (raw)",
    ),
    "a softmax's labels": (
        "int64[N,50] classes, float[N,50,4] boxes, float[N,50] best",
        with_background("0,0,0, 0,0,1")
        + """shares = Softmax (logits)
        classes = ArgMax <axis = 2, keepdims = 0> (shares)
        best = ReduceMax <axes = [2], keepdims = 0> (shares)
        boxes = Identity (corners)""",
    ),
    "rfdetr": (
        "float[N,50,4] dets, float[N,50,4] labels",
        """dets = Identity (pred_boxes)
        pads = Constant <value = int64[6] {0,0,0, 0,0,1}> ()
        spare = Constant <value = float {-9}> ()
        labels = Pad (pred_logits, pads, spare)""",
        IMAGES,
        UNDO_IMAGENET,
    ),
    "normalized": (RANKED, "boxes = Identity (corner_pixels)", IMAGES, UNDO_IMAGENET),
}


def export_as(demo_onnx, kind, path, metadata=None):
    outputs, after, *ends = EXPORTS[kind]
    wrapped(demo_onnx, path, outputs, after if kind == "rfdetr" else DECODE + after, *ends)
    if metadata:
        onnx.helper.set_model_props(model := onnx.load(path), metadata)
        onnx.save(model, path)
    return path


def wide_picture():
    picture = Image.new("RGB", (640, 320), (220, 225, 215))
    pen, (disc, square, (left, top, right, bottom)) = ImageDraw.Draw(picture), TRUTH.tolist()
    pen.ellipse(disc, fill=(190, 40, 30))
    pen.rectangle(square, fill=(30, 60, 180))
    pen.polygon([((left + right) / 2, top), (right, bottom), (left, bottom)], fill=(30, 130, 50))
    return picture


def detect(model, images=None, batch=None, **options):
    chosen = detrt.DetectOptions(run=detrt.RunOptions(model=detrt.ModelOptions(**options), batch=batch))
    return detrt.detect(model, images or wide_picture(), options=chosen)


def assert_finds_the_shapes(boxes, first_id=0):
    order = np.argsort(boxes.class_id)
    assert (boxes.class_id[order] - first_id).tolist() == [0, 1, 2]
    np.testing.assert_allclose(boxes.xyxy[order], TRUTH, atol=10, equal_nan=False)
