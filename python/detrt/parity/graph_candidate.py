"""Offering a network to a check."""

from functools import partial

from detrt.graph.network import Network
from detrt.parity.candidate import Candidate
from detrt.parity.diagnosis import find_culprit
from detrt.parity.graph_runner import GraphRunner
from detrt.shapes import BatchRange


def graph_candidate(network: Network, batch: BatchRange, *, was_slimmed: bool) -> Candidate:
    runner, remedies = GraphRunner(network), ["--no-slim"] if was_slimmed else []
    if network.float_precision == "fp16":
        # Types that another converter chose can be chosen again, from the same file.
        remedies += ["--precision fp32"] if network.typed else ["--precision fp16", "--precision fp32"]
    signature = network.conventions.signature if network.conventions else None
    return Candidate(
        runner,
        batch,
        network.accuracy,
        signature,
        tuple(remedies),
        runner,
        partial(find_culprit, network),
        stored=network.conventions,
    )
