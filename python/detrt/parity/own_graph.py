"""Holding an INT8 engine to the graph that it was built from.

Against the original it is judged by its loss, which lets errors pass that its own graph does not have.
"""

from dataclasses import replace

from detrt.graph.network import Network
from detrt.parity.check import Standard
from detrt.parity.comparer import measure_noise
from detrt.parity.graph_runner import GraphRunner
from detrt.parity.limits import DEFAULT_LOSS
from detrt.parity.loss_estimate import estimate_loss, standard_error
from detrt.parity.reference import Reference, record_outputs
from detrt.progress import Progress
from detrt.tensors import smallest_batch

_STANDARD_ERRORS = 3


def own_graph_standard(network: Network, reference: Reference, progress: Progress) -> Standard:
    """Run the graph on the reference's inputs.

    The least change moves some values to the next step of INT8, and those move others. So a sound engine differs from
    its graph far more than in FP16. The run with dithered scales shows by how much, and sets the rule's limits.
    """
    runner, samples, signature = GraphRunner(network), reference.samples, reference.conventions.signature
    own = replace(
        reference,
        original=f"its own graph in {runner.name}",
        is_true_original=True,
        batch=smallest_batch(network.inputs),
        outputs=record_outputs(runner, samples, "Running the INT8 graph", progress, signature),
        dithered=record_outputs(runner.using("dithered"), samples, "Measuring its rounding noise", progress, signature),
    )
    return Standard(own, max_loss=_most_loss(own), is_own_graph=True)


def _most_loss(own: Reference) -> float | None:
    """Limits as wide as INT8's noise miss some costly faults, so the loss is limited too, to a little above its own."""
    noise = measure_noise(own)
    if noise is None or noise.detections is None:
        return None
    table, scores = noise.detections, own.conventions.scores
    return round(estimate_loss(table, scores) + max(DEFAULT_LOSS, _STANDARD_ERRORS * standard_error(table, scores)), 2)
