"""Holding an INT8 engine to the graph that it was built from.

Against the original it is judged by its loss, which lets errors pass that its own graph does not have.
"""

from dataclasses import replace

from detrt.graph.network import Network
from detrt.parity.check import Standard
from detrt.parity.graph_runner import GraphRunner
from detrt.parity.reference import Reference, record_outputs
from detrt.progress import Progress
from detrt.tensors import smallest_batch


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
    return Standard(own, is_own_graph=True)
