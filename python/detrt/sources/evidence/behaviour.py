"""Running a graph on a picture or two, to measure the conventions that nothing has stated."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.conventions import Background, BoxFormat, Conventions, Origin, Signature
from detrt.detection.feeding import SCALE_FACTOR, UPSTREAM_SIZES, size_inputs
from detrt.detection.signatures import by_role
from detrt.errors import RunError
from detrt.graph.network import Network
from detrt.graph.nodes import comes_from, is_constant, is_float
from detrt.options import CheckOptions, ModelOptions
from detrt.parity.graph_runner import graph_function
from detrt.parity.sampling import make_samples
from detrt.sources.conventions import described_signature
from detrt.sources.evidence import readings, structure
from detrt.sources.evidence.mirroring import Mirrored
from detrt.tensors import Arrays, batch_input, image_layout, is_large, require_image, smallest_batch

_PICTURES = 2


class Probe:
    """A graph's outputs on a few pictures, with the tensors of its post-processing. It runs when first asked."""

    def __init__(self, network: Network, conventions: Conventions, images: Path | None) -> None:
        self.network, self._conventions, self._images = network, conventions, images
        layout = image_layout(network.inputs[batch_input(network.inputs)].at_batch(1))
        height, width = layout.size if layout else (1, 1)
        self.size = width or 1, height or 1
        """This is the input's width and height, which each picture is also said to have."""
        self._tensors = {tensor.name: tensor for tensor in network.graph.outputs}

    def outputs(self) -> Arrays:
        """Return the first run's."""
        return {name: self._runs[0][name] for name in self._tensors}

    def joined(self, name: str) -> NDArray[Any]:
        """Return an output's rows for all the pictures."""
        return np.concatenate([run[name].reshape(-1, run[name].shape[-1]) for run in self._runs])

    def boxes(self, signature: Signature) -> NDArray[Any]:
        return np.concatenate([_boxes(run, signature) for run in self._runs])

    def size_order(self, signature: Signature) -> str | None:
        """See how the boxes of the picture that has most follow the size that it is said to have."""
        feeds, run = max(zip(self._feeds, self._runs, strict=True), key=lambda pair: len(_boxes(pair[1], signature)))
        stretched = self._run(feeds | self._sizes(*np.multiply(self.size, readings.STRETCH)))
        return readings.find_size_order(_boxes(run, signature), _boxes(stretched, signature))

    def mirrored(self, signature: Signature) -> Mirrored:
        """Run the picture with the best scores again, mirrored. The boxes are returned as the graph gives them."""
        name, layout = require_image(self.network.inputs, "mirroring")
        pairs = zip(self._feeds, self._runs, strict=True)
        feeds, run = max(pairs, key=lambda pair: np.sort(_best_scores(pair[1], signature))[-3:].sum())
        flipped = np.ascontiguousarray(np.flip(feeds[name], 2 if layout.channels_last else 3))
        runs = run, self._run(feeds | {name: flipped})
        return Mirrored(*(_boxes(each, signature)[np.argsort(-_best_scores(each, signature))] for each in runs))

    def factors(self, signature: Signature) -> list[NDArray[Any]]:
        tensors = structure.constant_factors(self.network.graph, self._tensors[signature.rows or signature.boxes or ""])
        factors = [tensor.values if is_constant(tensor) else self._runs[0][tensor.name] for tensor in tensors]
        # Factors for y, x, y and x read as x, y, x and y from their other end.
        return [factor.ravel()[::-1] for factor in factors] if signature.has_y_first else factors

    def class_count(self, signature: Signature) -> int | None:
        """Return the width of the class head, which an output of labels hides behind its post-processing."""
        tables = by_role(self._runs[0], signature)
        if "labels" not in tables:
            return tables["logits" if signature.logits else "scores"].shape[-1]
        return self.head_width(signature)

    def reports(self, signature: Signature, background: Background, classes: int) -> bool:
        """Tell whether the outputs hold the background of a head with this many classes."""
        tables = by_role(self._runs[0], signature)
        if "labels" not in tables:
            return tables["scores"].shape[-1] == classes
        is_background = tables["labels"].ravel() == (0 if background == "first" else classes - 1)
        return bool(is_background.size and (is_background & (tables["scores"].ravel() > 0.5)).mean() > 0.5)

    def activations(self, signature: Signature) -> list[gs.Tensor]:
        """Return the results of the sigmoids and softmaxes that lead to the scores."""
        return structure.last_activations(self._tensors[signature.logits or signature.scores or signature.rows or ""])

    def head_width(self, signature: Signature) -> int | None:
        shapes = [self._runs[0][tensor.name].shape for tensor in self.activations(signature)]
        if any(len(shape) != 3 for shape in shapes):
            return None
        widths = {shape[-1] for shape in shapes}
        if signature.rows and (len(widths) > 1 or len(shapes) == 1):  # The boxes' sigmoids lead to the rows too.
            widths.discard(4)
        return widths.pop() if len(widths) == 1 else None

    @cached_property
    def _run(self) -> Any:
        copy = self.network.copy()
        with copy.edit():
            watched = {tensor.name: tensor for tensor in _post_processing_tensors(copy.graph)}
            copy.graph.outputs += [tensor for name, tensor in watched.items() if name not in self._tensors]
        return graph_function(copy, "exact")

    @cached_property
    def _feeds(self) -> list[Arrays]:
        inputs = self.network.inputs
        options = CheckOptions(images=self._images, samples=1 if is_large(inputs) else _PICTURES)
        samples = make_samples(inputs, self._conventions.preprocessing, options, views=1)
        return [feeds | self._sizes(*self.size) for feeds in samples.smallest_feeds(inputs)]

    @cached_property
    def _runs(self) -> list[Arrays]:
        try:
            return list(map(self._run, self._feeds))
        except RunError:
            _ = self.network.shapes  # This names the cause if the batch is only called dynamic.
            raise

    def _sizes(self, width: int, height: int) -> Arrays:
        return size_inputs(self.network.inputs, [(width, height)] * smallest_batch(self.network.inputs), "wh")


def _post_processing_tensors(graph: gs.Graph) -> Iterable[gs.Tensor]:
    for output in filter(is_float, graph.outputs):
        yield from structure.last_activations(output)
        yield from (tensor for tensor in structure.constant_factors(graph, output) if not is_constant(tensor))


def _boxes(outputs: Arrays, signature: Signature) -> NDArray[Any]:
    boxes = by_role(outputs, signature)["boxes"].reshape(-1, 4)
    return boxes[:, [1, 0, 3, 2]] if signature.has_y_first else boxes


def _best_scores(outputs: Arrays, signature: Signature) -> NDArray[Any]:
    """Return each box's best score."""
    scores, count = by_role(outputs, signature)["scores"], len(_boxes(outputs, signature))
    return scores.reshape(count, -1).max(1) if count else np.empty(0)


def measure_signature(
    conventions: Conventions, probe: Probe, signature: Signature, options: ModelOptions, family: str | None
) -> Conventions:
    """Complete a signature whose roles are known. Where the outputs show too little, a family's layout stands."""
    inputs, is_sure = probe.network.inputs, True
    if signature.rows:
        columns = options.columns or readings.find_columns(
            probe.joined(signature.rows), has_labels=bool(signature.labels)
        )
        signature, is_sure = replace(signature, columns=columns), columns is not None
        if "scores" in (columns or ()) and not options.columns:  # The rows may be turned, or hold more than scores.
            is_sure = probe.head_width(signature) in (None, probe.joined(signature.rows or "").shape[1] - 4)
    layout = (options.box_format or readings.find_layout(probe.boxes(signature)) or "").partition("-")[0]
    is_measured = bool(layout) and not options.box_format
    is_sure &= bool(layout or family or signature.logits)
    # Only a known project's names rule out the two layouts that look like the usual ones.
    may_be_rare = is_sure and is_measured and family in (None, "rows") and not signature.logits
    mirrored = probe.mirrored(signature) if may_be_rare else None
    if mirrored and layout == "xyxy" and mirrored.has_y_first():
        layout = "yxyx"
    layout = layout or signature.box_format.partition("-")[0]
    signature = replace(signature, box_format=cast(BoxFormat, layout))
    boxes = probe.boxes(signature)

    order = probe.size_order(signature) if "sizes" in probe.network.input_roles.values() else "ignored"
    in_image, frame = order != "ignored", None
    if order in ("wh", "hw") and not options.size_order:
        conventions = conventions.with_values("measurement", sizes=order)
    elif order is None and not options.size_order:
        has_default = not len(boxes) and (UPSTREAM_SIZES in inputs or SCALE_FACTOR in inputs)
        usual = "hw" if SCALE_FACTOR in inputs else "wh"
        conventions = conventions.with_values("family default" if has_default else "unknown", sizes=usual)
    elif order == "ignored":
        frame = readings.find_frame(boxes, layout == "cxcywh", probe.factors(signature), probe.size)
        is_sure &= bool(frame or options.box_frame or (options.box_format or "").endswith("-pixels"))

    if layout == "cxcywh" and is_measured and not (signature.logits or signature.rows == "output0"):
        if mirrored and mirrored.starts_at_corner((frame or probe.size)[0]):
            layout = "xywh"
        else:
            is_sure &= not readings.lies_far_outside(boxes)
    signature = replace(signature, box_format=cast(BoxFormat, layout + "-pixels" * in_image), frame=frame or (1.0, 1.0))
    origin: Origin = "unknown" if not is_sure else "option" if options.describes_outputs else "measurement"
    return conventions.with_values(origin, signature=described_signature(signature, options, inputs))


def without_second_activation(signature: Signature, probe: Probe) -> Signature:
    """Some exports keep the name `logits` for an output that has been through its sigmoid or softmax."""
    if signature.logits and probe.activations(signature):
        values = probe.joined(signature.logits)
        if values.min() >= 0 and values.max() <= 1:
            return replace(signature, logits=None, scores=signature.logits)
    return signature


def measure_head(conventions: Conventions, probe: Probe, signature: Signature) -> Conventions:
    """Find the kind of scores and the background, as far as they are not known."""
    if signature.logits:
        table = probe.joined(signature.logits)
        if conventions.origins.get("scores", "unknown") == "unknown":
            is_sigmoid = readings.is_sigmoid_head(table)
            if not (is_sigmoid or readings.find_background(table)):
                return conventions.with_origin("unknown", ["scores"])
            conventions = conventions.with_values("measurement", scores="sigmoid" if is_sigmoid else "softmax")
        is_first = conventions.scores == "softmax" and readings.find_background(table) == "first"
        background = "first" if is_first else None
    else:
        softmaxes = [tensor.name for tensor in probe.activations(signature) if comes_from(tensor, "Softmax")]
        background = readings.find_background(probe.joined(softmaxes[0])) if len(softmaxes) == 1 else None
        if background and not probe.reports(signature, background, probe.joined(softmaxes[0]).shape[1]):
            background = None
    return (
        conventions.with_values("measurement", background=background)
        if background and not conventions.background
        else conventions
    )
