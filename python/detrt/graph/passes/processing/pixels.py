"""Nodes that turn pixels into a model's input, as `detection.resizing` does on the CPU."""

import numpy as np
import onnx_graphsurgeon as gs

from detrt.conventions import ChannelOrder, Preprocessing
from detrt.detection.filters import PILLOW_ONE, Taps, is_pillow_filter, pillow_taps, plain_taps
from detrt.detection.resizing import mean_and_std
from detrt.errors import InputError
from detrt.graph.editor import Editor
from detrt.graph.nodes import LAYOUT_OPS, is_float
from detrt.tensors import ImageLayout

_GREY_ONE = 2**16
_GREY_WEIGHTS = (19595, 38470, 7471)
"""These are the shares of red, green and blue in grey, from ITU-R BT.601, in Pillow's fixed point."""


def resize_frames(
    editor: Editor, frames: gs.Tensor, source: tuple[int, ...], target: tuple[int, ...], preprocessing: Preprocessing
) -> gs.Tensor:
    """Resize float frames `[B, H, W, 3]` from one height and width to another.

    TensorRT refuses an antialiased Resize, and a plain one gives other pixels. So each axis is a weighted sum of
    gathers. Pillow's filters use its integer arithmetic, which makes every pixel equal to Pillow's.
    """
    axes = [axis for axis in (1, 2) if source[axis - 1] != target[axis - 1]]
    if not axes:
        return frames
    if not is_pillow_filter(preprocessing):
        for axis in axes:
            frames = _weighted_sum(editor, frames, plain_taps(source[axis - 1], target[axis - 1], preprocessing), axis)
        return _clip_to_byte(editor, editor.add("Round", [frames]))
    frames = editor.cast(frames, np.int32)
    for axis in reversed(axes):  # Pillow resizes the width first, and rounds to bytes after each axis.
        taps = pillow_taps(source[axis - 1], target[axis - 1], preprocessing)
        frames = _divide_rounding(editor, _weighted_sum(editor, frames, taps, axis), PILLOW_ONE)
        if (taps.weights < 0).any():
            frames = _clip_to_byte(editor, frames)
    return editor.cast(frames, np.float32)


def _weighted_sum(editor: Editor, tensor: gs.Tensor, taps: Taps, axis: int) -> gs.Tensor:
    """Resample one axis of a tensor of four dimensions."""
    total = None
    for indices, weights in zip(taps.indices, taps.weights, strict=True):
        neighbours = editor.add("Gather", [tensor, editor.constant(indices.astype(np.int32))], axis=axis)
        # ONNX Runtime takes ten times as long if it has to repeat a weight along the short last axis itself.
        weights = weights[:, None].repeat(3, 1) if axis == 2 else weights.reshape(-1, *[1] * (3 - axis))
        term = editor.add("Mul", [neighbours, editor.constant(weights)])
        total = term if total is None else editor.add("Add", [total, term])
    return total


def _number(editor: Editor, value: float, like: gs.Tensor) -> gs.Constant:
    return editor.constant(np.array(value, like.dtype))


def _divide_rounding(editor: Editor, tensor: gs.Tensor, divisor: int) -> gs.Tensor:
    raised = editor.add("Add", [tensor, _number(editor, divisor // 2, tensor)])
    return editor.add("Div", [raised, _number(editor, divisor, tensor)])


def _clip_to_byte(editor: Editor, tensor: gs.Tensor) -> gs.Tensor:
    return editor.add("Min", [editor.add("Max", [tensor, _number(editor, 0, tensor)]), _number(editor, 255, tensor)])


def convert_colours(
    editor: Editor, frames: gs.Tensor, order: ChannelOrder, layout: ImageLayout, preprocessing: Preprocessing
) -> gs.Tensor:
    """Give float frames `[B, H, W, 3]`, whose channels have this `order`, the model's channels."""
    if layout.channels == 1:
        weights = np.array(_GREY_WEIGHTS[:: 1 if order == "rgb" else -1], np.int32)[:, None]
        grey = _weighted_sum(editor, editor.cast(frames, np.int32), Taps(np.arange(3)[:, None], weights), 3)
        return editor.cast(_divide_rounding(editor, grey, _GREY_ONE), np.float32)
    if order == preprocessing.channels:
        return frames
    return editor.add("Gather", [frames, editor.integers([2, 1, 0])], axis=3)


def scale_pixels(editor: Editor, pixels: gs.Tensor, layout: ImageLayout, preprocessing: Preprocessing) -> gs.Tensor:
    """Scale FP32 pixels, which are in the model's layout."""
    pixels = editor.add("Mul", [pixels, editor.floats(preprocessing.scale, pixels)])
    for op, values, neutral in zip(("Sub", "Div"), mean_and_std(preprocessing, layout.channels), (0, 1), strict=True):
        if (values != neutral).any():
            pixels = editor.add(op, [pixels, editor.floats(values.reshape(layout.shape(1, (1, 1))), pixels)])
    return pixels


def feed_image(editor: Editor, image: gs.Variable, pixels: gs.Tensor) -> None:
    """Make the readers of the model's image input read these FP32 values in its place."""
    if not is_float(image):
        _retype_up_to_casts(image)
    editor.replace(image, editor.cast(pixels, image.dtype) if is_float(image) else pixels)


def _retype_up_to_casts(tensor: gs.Tensor) -> None:
    """TensorRT has uint8 only for inputs and outputs, so what only moves a model's integer pixels now moves floats."""
    for node in tensor.outputs:
        if node.op not in LAYOUT_OPS | {"Cast", "Shape"}:
            raise InputError(f"the model's {node.op} computes on integer pixels: export it with a float image input")
        if node.op not in ("Cast", "Shape"):
            for output in node.outputs:
                output.dtype = np.dtype(np.float32)
                _retype_up_to_casts(output)
