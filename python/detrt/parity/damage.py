"""A measure of small changes to the detections, by which the layers' sensitivities to INT8 are ranked.

A loss of AP would need many images for each layer, because it comes from a few detections that jump. The typical
detection moves smoothly instead, so a few images are enough, and the layers' damages roughly add up.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detrt.graph.network import Network
from detrt.parity.comparer import measure_noise
from detrt.parity.evidence import BOXES, SCORES
from detrt.parity.graph_runner import GraphRunner
from detrt.parity.reference import Reference, record_outputs
from detrt.parity.samples import Samples
from detrt.progress import silent
from detrt.tensors import Arrays, smallest_batch

_SCORE_WEIGHT = 0.25
"""An error in a score's logit costs about as much AP as one of this share of its size in 1 - IoU."""
_LEAST_ERROR = 1e-12


def damage_meter(network: Network, samples: Samples) -> Callable[[Network], float]:
    """Return a function that gives the typical squared error of a variant's detections, or infinity if it has NaN."""
    conventions = network.conventions
    assert conventions is not None

    def outputs(graph: Network) -> list[Arrays]:
        return record_outputs(GraphRunner(graph, "exact"), samples, "", silent, conventions.signature)

    reference = Reference("", False, conventions, samples, smallest_batch(network.inputs), outputs(network), None)

    def damage(variant: Network) -> float:
        evidence = measure_noise(replace(reference, dithered=outputs(variant)))
        if evidence is None or evidence.faults or (table := evidence.detections) is None:
            return math.inf
        errors = (table.errors[BOXES] ** 2 + (_SCORE_WEIGHT * table.errors[SCORES]) ** 2).clip(_LEAST_ERROR, 1)
        # A geometric mean is hardly moved by the few that jump.
        return math.exp((np.log(errors) * table.scores).sum() / table.scores.sum()) if table.scores.any() else 0.0

    return damage
