"""The pass that writes INT8 into as many convolutions as pay, within a loss of AP."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from detrt.detection.counting import counted
from detrt.graph.analysis.cost import GPUS
from detrt.graph.analysis.multiply_adds import node_multiply_adds
from detrt.graph.conversion import at_opset
from detrt.graph.network import Network
from detrt.graph.nodes import CONVOLUTION_OPS
from detrt.graph.passes.precision import choose_types
from detrt.graph.passes.quantize.calibration import Values, calibrate
from detrt.graph.passes.quantize.equalization import align_floors, equalize
from detrt.graph.passes.quantize.layers import Layer, find_layers, name_nodes, nodes_by_name, scale_groups
from detrt.graph.passes.quantize.quantizers import FP16_SCALES_OPSET, Quantizers
from detrt.graph.passes.quantize.savings import GPU, Savings, estimate_savings
from detrt.graph.passes.quantize.scales import least_error_scale
from detrt.graph.passes.quantize.search import search
from detrt.graph.passes.quantize.weights import round_weights
from detrt.graph.passes.rewrites.constant_folding import FoldConstants
from detrt.graph.report import KeptBack, MeasuredLoss, Quantization
from detrt.graph.rule import apply_rule
from detrt.progress import Progress, silent
from detrt.tensors import Arrays

_SENSITIVITY_WORK = 3e12
"""Measuring the layers' sensitivity takes up to about this many multiply-adds, which sets its number of images."""
_FEWEST_PROBES, _MOST_PROBES = 2, 8
_FEW_LAUNCHES, _LARGE_BATCH = 5, 16
"""A tiny model, in which INT8 saves one image less time than so many launches take, is planned for that batch."""

TOO_SENSITIVE = "it costs too much accuracy for the time that it saves"
SAVES_NOTHING = "it saves less time than its conversions cost"
UNSUPPORTED = "it is not a 2D convolution of the image with constant weights"


@dataclass(frozen=True)
class Budget:
    """The images to calibrate on, and a way to find the loss on others."""

    feeds: Sequence[Arrays]
    image_count: int
    damage_meter: Callable[[Network, int], Callable[[Network], float]]
    """Given a network and a number of images, this returns a measure of how far a variant's detections move."""
    judge: Callable[[Network, Progress], MeasuredLoss]


def quantize(network: Network, progress: Progress, budget: Budget, overflow_feeds: Iterable[Arrays]) -> None:
    """Calibrate in FP32, choose the FP16 types, and write the Q/DQ nodes that the budget allows.

    The nodes are written last, so that each takes its reader's type, and each trial is the very graph that is kept.
    """
    _prepare(network)
    layers = find_layers(network)
    work = {node.name: node_multiply_adds(node, network.shapes) for node in network.graph.nodes}
    convolutions = {node.name: work[node.name] for node in network.graph.nodes if node.op in CONVOLUTION_OPS}
    savings = _plan_savings(network, layers)
    paying = savings.candidates()
    candidates = [layer for layer in layers if layer.name in paying]
    quantizers, damages = Quantizers({}, {}), dict[str, float]()
    if candidates:
        quantizers = make_quantizers(network, layers, budget.feeds, progress)
        affordable = int(_SENSITIVITY_WORK / (len(layers) * sum(convolutions.values())))
        damage = budget.damage_meter(network, min(max(affordable, _FEWEST_PROBES), _MOST_PROBES))
        for layer in counted(candidates, len(candidates), "Measuring each layer's sensitivity", progress):
            damages[layer.name] = damage(quantizers.write(network.copy(), [layer]))
    choose_types(network, progress, "fp16", overflow_feeds)

    def write(target: Network, chosen: frozenset[str]) -> Network:
        return quantizers.write(target, [layer for layer in layers if layer.name in chosen])

    @cache
    def judge(chosen: frozenset[str]) -> MeasuredLoss:
        title = f"Trying INT8 in {len(chosen)} of {len(convolutions)} convolutions"
        loss = budget.judge(write(network.copy(), chosen), lambda step: progress(f"{title}: {step}"))
        progress(f"{title}: {loss}")
        return loss

    best = search(savings, damages, judge)
    loss = judge(best)
    write(network, best)
    reasons = dict.fromkeys(savings.layers, SAVES_NOTHING) | dict.fromkeys(paying, TOO_SENSITIVE)
    network.report.quantization = Quantization(
        layers=[name for name in convolutions if name in best],
        kept_back=[KeptBack(name, reasons.get(name, UNSUPPORTED)) for name in convolutions if name not in best],
        share_of_convolutions=_share(best, convolutions),
        share_of_all=_share(best, work),
        estimated_for=f"{GPU} at batch {savings.batch}",
        estimated_microseconds_saved=savings.microseconds(best),
        calibration_images=budget.image_count,
        loss=loss,
    )


def _prepare(network: Network) -> None:
    """Make the graph FP32, with constant weights, named nodes, and an opset that allows FP16 scales."""
    choose_types(network, silent, "fp32", [])
    apply_rule(FoldConstants(), network)
    if network.graph.opset < FP16_SCALES_OPSET:
        # The file's own definitions of detrt's nodes are of the old opset, and are written anew.
        network.graph, network.functions = at_opset(network.graph, FP16_SCALES_OPSET, "INT8"), []
    name_nodes(network)


def _plan_savings(network: Network, layers: Sequence[Layer]) -> Savings:
    savings = estimate_savings(network, layers, batch=1)
    is_tiny = savings.microseconds(savings.candidates()) < _FEW_LAUNCHES * GPUS[GPU].launch_microseconds
    return estimate_savings(network, layers, _LARGE_BATCH) if is_tiny else savings


def make_quantizers(network: Network, layers: list[Layer], feeds: Sequence[Arrays], progress: Progress) -> Quantizers:
    """This also equalizes the network's channels, which leaves its results as they are."""
    calibration, groups = calibrate(network, layers, feeds, progress), scale_groups(network.graph, layers)
    equalize(network, groups, calibration)
    scales, weights, nodes = dict[str, Values](), {}, nodes_by_name(network.graph)
    for group in counted(groups, len(groups), "Choosing the ranges", progress):
        scales |= dict.fromkeys(group, least_error_scale([calibration.tensors[name] for name in group]))
    align_floors(network, scales, calibration)
    for layer in counted(layers, len(layers), "Rounding the weights", progress):
        windows = calibration.windows.pop(layer.name)
        weights[layer.name] = round_weights(nodes[layer.name], windows, scales[layer.sites[0].tensor])
    return Quantizers(scales, weights)


def _share(chosen: frozenset[str], work: Mapping[str, int]) -> float:
    return sum(work[name] for name in chosen) / max(sum(work.values()), 1)
