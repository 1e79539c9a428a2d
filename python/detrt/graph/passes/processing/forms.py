"""The passes that give a detector other inputs, and final detections as its outputs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from detrt.conventions import SCALINGS, Conventions, Frames, InGraph, Preprocessing, Signature
from detrt.detection.feeding import SCALE_FACTOR, UPSTREAM_SIZES, Feeder, Placement
from detrt.detection.resizing import fitted_size
from detrt.errors import InputError
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import is_float
from detrt.graph.passes.processing.detections import Decoder, columns
from detrt.graph.passes.processing.pixels import convert_colours, feed_image, resize_frames, scale_pixels
from detrt.progress import Progress
from detrt.tensors import ImageLayout, TensorSpec, input_roles, require_image

SIGNATURE = Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy-pixels")
"""These are the outputs of upstream RT-DETR's own exports."""
DEEPSTREAM_SIGNATURE = Signature(
    labels="detection_classes", boxes="detection_boxes", scores="detection_scores", box_format="yxyx"
)
"""DeepStream's NvDsInferParseCustomTfSSD reads these, all as floats."""


def add_processing(network: Network, _progress: Progress) -> None:
    """Take resized uint8 pixels and each image's size, and give boxes in the image's pixels."""
    conventions, roles = network.conventions or Conventions(), network.input_roles
    preprocessing, decoder = conventions.preprocessing, Decoder(network, "--end-to-end")
    image, layout = _image_input(network, "--end-to-end")
    if is_float(image) and (preprocessing.resize == "pad" or preprocessing.limit) and any(preprocessing.mean):
        raise InputError("--end-to-end cannot be used: this model pads after it takes off a mean, which no pixel does")
    with network.edit() as editor:
        graph = network.graph
        if is_float(image):
            scaled = editor.variable(image.dtype)
            editor.replace(image, scaled)
            image.dtype = np.dtype(np.uint8)
            editor.cast_into(scale_pixels(editor, editor.cast(image, np.float32), layout, preprocessing), scaled)
        found = decoder.add_to(editor)
        boxes = found.boxes
        if not decoder.signature.in_image_pixels:
            sizes = next((tensor for tensor in graph.inputs if roles[tensor.name] == "sizes"), None)
            if sizes is None or SCALE_FACTOR in roles:
                graph.inputs.append(sizes := gs.Variable(UPSTREAM_SIZES, np.dtype(np.int64), [image.shape[0], 2]))
            sides = (0, 1, 0, 1) if preprocessing.sizes == "wh" else (1, 0, 1, 0)
            factors = columns(editor, editor.reshape(editor.cast(sizes, np.float32), (0, 1, 2)), *sides)
            boxes = editor.add("Mul", [boxes, factors])
        decoder.set_outputs(editor, found._replace(boxes=boxes), SIGNATURE, image.shape[0])
    network.conventions = replace(conventions, signature=SIGNATURE)


def take_frames(network: Network, _progress: Progress, frames: Frames) -> None:
    """Take a camera's uint8 frames `[B, H, W, 3]` as the only input, and give boxes in the frame's pixels."""
    conventions = network.conventions or Conventions()
    preprocessing, decoder = conventions.preprocessing, Decoder(network, "--frames")
    image, layout = _image_input(network, "--frames")
    placement, others = Feeder(network.inputs, preprocessing).other_inputs(frames.size[::-1])
    covered = fitted_size(frames.size[::-1], layout.fixed_size, preprocessing)[::-1]
    signature = replace(SIGNATURE, box_format="xyxy", frame=frames.size[::-1])
    with network.edit() as editor:
        source = _replace_inputs(editor, image, "uint8", (*frames.size, 3), others)
        pixels = resize_frames(editor, editor.cast(source, np.float32), frames.size, covered, preprocessing)
        pixels = convert_colours(editor, pixels, frames.channels, layout, preprocessing)
        pixels = pixels if layout.channels_last else editor.add("Transpose", [pixels], perm=[0, 3, 1, 2])
        pixels = scale_pixels(editor, pixels, layout, preprocessing) if is_float(image) else pixels
        if covered != layout.fixed_size:
            after = np.subtract(layout.shape(1, layout.fixed_size), layout.shape(1, covered))
            pixels = editor.add("Pad", [pixels, editor.integers([0, 0, 0, 0, *after])])
        feed_image(editor, image, pixels)
        found = decoder.add_to(editor)
        boxes = _scale_boxes(editor, found.boxes, placement, decoder.signature, (1, 1))
        decoder.set_outputs(editor, found._replace(boxes=boxes), signature, source.shape[0])
    network.conventions = replace(
        conventions,
        preprocessing=replace(preprocessing, channels=frames.channels, limit=None, edges=None),
        signature=signature,
        in_graph=InGraph(preprocessing, layout.fixed_size, frames, placement.extent),
    )


def suit_deepstream(network: Network, _progress: Progress) -> None:
    """Take resized float pixels `[B, C, H, W]` from 0 to 255 as the only input, and give what its parser reads."""
    conventions = network.conventions or Conventions()
    preprocessing, decoder = conventions.preprocessing, Decoder(network, "DeepStream", keeps_others=False)
    image, layout = _image_input(network, "DeepStream")
    require_deepstream_resize(preprocessing, network.inputs)
    size = layout.fixed_size
    placement, others = Feeder(network.inputs, preprocessing).other_inputs(size[::-1])
    with network.edit() as editor:
        source = _replace_inputs(editor, image, "float32", (layout.channels, *size), others)
        pixels = editor.add("Transpose", [source], perm=[0, 2, 3, 1]) if layout.channels_last else source
        feed_image(editor, image, scale_pixels(editor, pixels, layout, preprocessing) if is_float(image) else pixels)
        found = decoder.add_to(editor)
        boxes = columns(editor, _scale_boxes(editor, found.boxes, placement, decoder.signature, size[::-1]), 1, 0, 3, 2)
        found = found._replace(labels=editor.cast(found.labels, np.float32), boxes=boxes)
        decoder.set_outputs(editor, found, DEEPSTREAM_SIGNATURE, source.shape[0])
    network.conventions = replace(
        conventions,
        preprocessing=replace(preprocessing, **SCALINGS["0-255"]),
        signature=DEEPSTREAM_SIGNATURE,
        in_graph=InGraph(preprocessing, size),
    )


def require_deepstream_resize(preprocessing: Preprocessing, inputs: Mapping[str, TensorSpec]) -> None:
    """Refuse a model whose input DeepStream cannot make from a frame."""
    needs_more_than_black = any(preprocessing.mean) or "mask" in input_roles(inputs).values()
    if preprocessing.limit or preprocessing.edges or (preprocessing.resize == "pad" and needs_more_than_black):
        raise InputError(
            "DeepStream cannot pad as this model does: it fills the whole input, pads with black and gives no mask. "
            "Use --resize stretch, and see what that costs with detrt eval"
        )


def _image_input(network: Network, purpose: str) -> tuple[gs.Variable, ImageLayout]:
    name, layout = require_image(network.inputs, purpose)
    return next(tensor for tensor in network.graph.inputs if tensor.name == name), layout


def _replace_inputs(
    editor: Editor, image: gs.Variable, dtype: str, shape: tuple[int, ...], others: Mapping[str, np.ndarray]
) -> gs.Variable:
    """Make a new tensor, with the image input's name, the only input. The `others` get these values for each image."""
    source = gs.Variable(image.name, np.dtype(dtype), [image.shape[0], *shape])
    image.name = editor.name("image")
    batch = editor.slice(editor.add("Shape", [source], editor.variable(np.int64)), 0, 1, axis=0)
    for tensor in editor.graph.inputs:
        if tensor is not image:
            row = others[tensor.name]
            repeats = editor.add("Concat", [batch, editor.integers(row.shape)], axis=0)
            editor.replace(tensor, editor.add("Expand", [editor.constant(row[None]), repeats]))
    editor.graph.inputs = [source]
    return source


def _scale_boxes(
    editor: Editor, boxes: gs.Tensor, placement: Placement, signature: Signature, unit: tuple[int, ...]
) -> gs.Tensor:
    """Return the corners in multiples of `unit`, which is a width and a height in the picture's pixels."""
    factors = np.divide(placement.extent, unit) / (placement.rounded if signature.in_image_pixels else 1)
    return editor.add("Mul", [boxes, editor.floats(np.tile(factors, 2), boxes)])
