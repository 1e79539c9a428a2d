"""Holding the quantizer to the check that its result must pass."""

from dataclasses import replace
from functools import partial

from detrt.detection.counting import spread
from detrt.errors import InputError
from detrt.graph.network import Network
from detrt.graph.passes.quantize.quantization import Budget
from detrt.graph.report import MeasuredLoss
from detrt.input_shapes import batch_range
from detrt.options import CheckOptions
from detrt.parity import limits
from detrt.parity.check import Standard, check
from detrt.parity.damage import damage_meter
from detrt.parity.graph_candidate import graph_candidate
from detrt.parity.image_split import ImageSplit
from detrt.parity.loss_estimate import LEAST_SCORE
from detrt.parity.outputs import read_outputs
from detrt.parity.reference import Reference
from detrt.parity.sampling import make_samples
from detrt.parity.views import view_count
from detrt.progress import Progress
from detrt.tensors import elements_per_image

_MOST_VIEWS = 2


def loss_budget(network: Network, standard: Standard, split: ImageSplit, options: CheckOptions) -> Budget:
    """The `standard` was made from the split's judged images."""
    _require_detections(standard.reference)
    inputs, count = network.inputs, len(split.calibration)
    views = min(_MOST_VIEWS, view_count(count, elements_per_image(inputs)))
    take = partial(make_samples, inputs, standard.reference.conventions.preprocessing, options)
    return Budget(
        list(take(views, split.calibration).smallest_feeds(inputs)),
        count,
        lambda exact, probes: damage_meter(exact, take(1, spread(split.calibration, probes))),
        partial(_judge, standard),
    )


def _require_detections(reference: Reference) -> None:
    """Where the original finds nothing, nothing can be lost, and any damage would keep the budget."""
    images = zip(reference.outputs, reference.samples.sizes, strict=True)
    found = (read_outputs(outputs, size, reference.conventions, required=True).detections for outputs, size in images)
    if not any(detections and (detections.scores > LEAST_SCORE).any() for detections in found):
        raise InputError(
            f"the model finds nothing in {reference.samples}, so what INT8 loses cannot be judged on them. "
            "Give images that hold its objects, and see that --scaling is right"
        )


def _judge(standard: Standard, network: Network, progress: Progress) -> MeasuredLoss:
    limit = limits.DEFAULT_LOSS if standard.max_loss is None else standard.max_loss
    candidate = graph_candidate(network, batch_range(network.inputs, {}, {}, {}), was_slimmed=False)
    # A trial that fails is simply dropped, so no time is spent on finding its first wrong tensor.
    result = check(replace(standard, max_loss=limit), replace(candidate, find_culprit=None), progress)
    loss = result.loss
    if loss is None:
        return MeasuredLoss(100.0, 0.0, limit, None, standard.reference.samples.image_count, False, result.failures)
    error, scoring = loss.standard_error or 0.0, loss.deciding_scoring
    return MeasuredLoss(
        points=loss.points,
        standard_error=(scoring.standard_error if scoring else None) or error,
        limit=limit,
        annotations=scoring.annotations if scoring else None,
        images=scoring.images if scoring else standard.reference.samples.image_count,
        keeps_budget=result.passed and loss.points + error <= limit,
        limit_without_annotations=loss.limit_without_annotations,
        doubts=result.failures + result.shortfalls,
    )
