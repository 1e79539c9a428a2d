"""Writing FP16 into a graph, for a strongly typed build.

Convolutions, matmuls and attention run in FP16, and so do the simple operators after them. Boxes, sampling locations,
norms and whatever else is not known to be safe stay FP32.
"""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import ancestors, trace_back
from detrt.graph.analysis.taps import watch
from detrt.graph.editor import Editor
from detrt.graph.float_types import EXACT_OPS, convert_to_fp32
from detrt.graph.network import Network
from detrt.graph.nodes import (
    CONVOLUTION_OPS,
    LAYOUT_OPS,
    MATMUL_OPS,
    QUANTIZE_OPS,
    is_constant,
    is_float,
    is_sequence,
    producer,
)
from detrt.graph.operators import is_attention, spec_of
from detrt.graph.passes.rewrites.constant_folding import FoldConstants
from detrt.graph.passes.rewrites.softmax_guard import MoveSoftmaxGuard
from detrt.graph.rule import apply_rule
from detrt.options import Precision
from detrt.progress import Progress
from detrt.tensors import Arrays

HEADROOM = 16
"""A tensor stays FP32 unless FP16 would hold it at this many times its size, since other images give other values.

On trained detectors, photographs took single tensors to 7 times their peak on generated pictures.
"""

_ENOUGH_RUNS, _FAR_BELOW = 8, 8
"""After that many runs, the search for overflow drops each tensor that has stayed this many times below its limit."""

_FOLLOWING_OPS = (LAYOUT_OPS - {"Cast"}) | frozenset(
    {"Add", "AveragePool", "BatchNormalization", "Clip", "Div", "Erf", "GatherElements", "GatherND", "Gelu"}
    | {"HardSigmoid", "HardSwish", "LeakyRelu", "MaxPool", "Mul", "Pad", "Relu", "Resize", "Sigmoid", "Softmax"}
    | {"Tanh", "Where"}
)
"""These operators run in FP16 where all their data already is."""
_MOVING_OPS = LAYOUT_OPS | {"Pad"}
_SINGULAR_OPS = frozenset({"Log", "Pow", "Reciprocal", "Sqrt"})
_FP16 = np.finfo(np.float16)


def choose_types(network: Network, progress: Progress, precision: Precision, feeds: Iterable[Arrays]) -> None:
    """The graph's inputs and outputs keep their types. FP16 is tried on the `feeds`, to find what would overflow."""
    if precision == network.float_precision == "fp32":
        return
    progress(f"Writing {precision.upper()} types")
    if network.float_precision == "fp16":
        with network.edit(keeps_shapes=True):
            convert_to_fp32(network.graph)
    with network.edit(keeps_shapes=True) as editor:
        _drop_redundant_casts(editor)
    network.typed, network.report.overflowing = True, []
    if precision == "fp32":
        return
    # A weight can be stored in FP16 only once it is a constant, and not the result of a cast or a transpose.
    apply_rule(FoldConstants(), network)
    apply_rule(MoveSoftmaxGuard(), network)
    network.report.overflowing = _find_overflow(network.graph, feeds)
    with network.edit(keeps_shapes=True) as editor:
        _convert_to_fp16(editor, _fp16_nodes(network.graph, set(network.report.overflowing)))
        _drop_redundant_casts(editor)


def _drop_redundant_casts(editor: Editor) -> None:
    """Drop each cast to the same type, and each pair that goes from FP16 to FP32 and back."""
    outputs = {tensor.name for tensor in editor.graph.outputs}
    for node in editor.graph.nodes:
        if node.op != "Cast" or not is_float(result := node.outputs[0]):
            continue
        earlier = producer(node.inputs[0])
        if earlier is not None and earlier.op == "Cast" and earlier.inputs[0].dtype == result.dtype == np.float16:
            node.inputs = list(earlier.inputs) if node.inputs[0].dtype == np.float32 else node.inputs
        if node.inputs[0].dtype == result.dtype:
            node.op, node.attrs = "Identity", {}
            if result.name not in outputs:
                editor.replace(result, node.inputs[0])


def _is_compute_heavy(node: gs.Node) -> bool:
    return node.op in CONVOLUTION_OPS | MATMUL_OPS | {"Einsum"} or is_attention(node)


def _fp32_inputs(node: gs.Node) -> list[gs.Tensor]:
    """Return the inputs that one of detrt's nodes always takes in FP32."""
    return [node.inputs[position] for position in spec.fp32_inputs] if (spec := spec_of(node)) else []


def _convertible_positions(node: gs.Node) -> list[int]:
    """Return the positions of the float inputs that must have the same type as the output."""
    positions = range(1 if node.op == "Resize" else len(node.inputs))
    always_fp32 = spec.fp32_inputs if (spec := spec_of(node)) else ()
    return [i for i in positions if i not in always_fp32 and node.inputs[i].dtype == np.float32]


def _fits_fp16(node: gs.Node, constant: gs.Constant) -> bool:
    """Tell whether a constant is neither too large for FP16, nor a factor or an epsilon that it would lose.

    A tiny bias is no epsilon. Training leaves such biases where a norm or a softmax cancels them.
    """
    magnitudes = np.abs(constant.values)
    largest = magnitudes.max(initial=0, where=np.isfinite(magnitudes))
    if 0 < largest < _FP16.smallest_normal:
        return _is_bias(node, constant)
    return bool(largest <= _FP16.max)


def _is_bias(node: gs.Node, constant: gs.Constant) -> bool:
    """An epsilon is added too, but to keep a divisor, a root or a logarithm away from zero."""
    if node.op != "Add":
        return node.op in CONVOLUTION_OPS | {"Gemm"} and constant is not node.inputs[1]
    return not _must_not_be_zero(node.outputs[0])


def _must_not_be_zero(tensor: gs.Tensor) -> bool:
    return any(
        node.op in _SINGULAR_OPS
        or (node.op == "Div" and node.inputs[1] is tensor)
        or (node.op in LAYOUT_OPS | {"Mul"} and any(map(_must_not_be_zero, node.outputs)))
        for node in tensor.outputs
    )


def _coordinate_tensors(graph: gs.Graph) -> set[str]:
    """Name all that lies between the last matmuls and the sampling locations or the graph's outputs."""
    locations = [tensor for node in graph.nodes for tensor in _fp32_inputs(node)]
    locations += [node.inputs[1] for node in graph.nodes if node.op == "GridSample"]

    def follow(node: gs.Node) -> list[gs.Tensor]:
        return [] if _is_compute_heavy(node) else [tensor for tensor in node.inputs if tensor.dtype == np.float32]

    return {tensor.name for tensor in ancestors([*locations, *graph.outputs], follow)}


def _rounded_anyway(graph: gs.Graph) -> set[str]:
    """Name the tensors that reach a matmul or a convolution through nothing but sums and layout operators.

    These are mostly the results of norms. If their other readers took them in FP32, they would be written twice.
    """
    operands = [tensor for node in graph.nodes if _is_compute_heavy(node) for tensor in node.inputs[:1]]
    return {tensor.name for tensor in trace_back(operands, _MOVING_OPS | {"Add"})}


def _repeated_weights(graph: gs.Graph) -> set[str]:
    """Name the constants that are repeated for each image, as a class token is, and that FP16 can hold."""
    nodes = [node for node in graph.nodes if node.op in ("Expand", "Tile") and is_constant(node.inputs[0])]
    return {node.outputs[0].name for node in nodes if is_float(node.inputs[0]) and _fits_fp16(node, node.inputs[0])}


def _fp16_nodes(graph: gs.Graph, overflowing: set[str]) -> list[gs.Node]:
    """Choose the nodes that run in FP16."""
    coordinates = _coordinate_tensors(graph)
    rounded = (_rounded_anyway(graph) | _repeated_weights(graph)) - coordinates
    fp16_results: set[str] = set()

    def runs_in_fp16(node: gs.Node) -> bool:
        inputs = [node.inputs[i] for i in _convertible_positions(node)]
        data = [tensor for tensor in inputs if not is_constant(tensor)]
        if not data or any(t.dtype != np.float32 or is_sequence(t) for t in node.outputs):
            return False
        if any(tensor.name and tensor.dtype is None for tensor in node.inputs):
            return False
        if any(tensor.name in overflowing for tensor in (*data, *node.outputs)):
            return False
        if _is_compute_heavy(node):
            suits = not any(source.op in QUANTIZE_OPS for tensor in data for source in tensor.inputs)
        else:
            squares = node.op == "Mul" and node.inputs[0] is node.inputs[1]
            in_fp32 = [tensor.name for tensor in data if tensor.name not in fp16_results]
            only_moves = node.op in _MOVING_OPS and node.outputs[0].name in rounded
            follows = rounded.issuperset(in_fp32) and (len(in_fp32) < len(data) or only_moves)
            suits = (
                node.op in _FOLLOWING_OPS
                and follows
                and not squares
                and not any(tensor.name in coordinates for tensor in node.outputs)
            )
        return suits and all(_fits_fp16(node, tensor) for tensor in inputs if is_constant(tensor))

    nodes = []
    for node in graph.nodes:
        if runs_in_fp16(node):
            nodes.append(node)
            fp16_results.update(tensor.name for tensor in node.outputs)
    return nodes


def _find_overflow(graph: gs.Graph, feeds: Iterable[Arrays]) -> list[str]:
    """Name the tensors that would be FP16 and are too large for it on these inputs."""
    nodes = [node for node in _fp16_nodes(graph, set()) if node.op not in EXACT_OPS]
    tensors = [t for node in nodes for t in (*(node.inputs[i] for i in _convertible_positions(node)), *node.outputs)]
    names, feeds, limit = [t.name for t in tensors if not is_constant(t)], iter(feeds), float(_FP16.max) / HEADROOM
    peaks = _find_peaks(graph, names, islice(feeds, _ENOUGH_RUNS))
    undecided = [name for name, peak in peaks.items() if limit / _FAR_BELOW < peak <= limit]
    if undecided and (following := list(islice(feeds, 1))):
        peaks |= _find_peaks(graph, undecided, chain(following, feeds), are_few=True)
    return [name for name, peak in peaks.items() if not peak <= limit]


def _find_peaks(
    graph: gs.Graph, names: list[str], feeds: Iterable[Arrays], *, are_few: bool = False
) -> dict[str, float]:
    """Return each tensor's largest magnitude on all inputs, or NaN if it ever held one."""
    tensors = graph.tensors()
    run, peaks = watch(graph, (tensors[name] for name in names), "peak", optimized=are_few), dict.fromkeys(names, 0.0)
    for feed in feeds:
        peaks |= {name: float(np.maximum(peak, peaks[name])) for name, peak in run(feed).items()}
    return peaks


def _convert_to_fp16(editor: Editor, nodes: list[gs.Node]) -> None:
    """Put casts on both sides of each node. Its FP16 readers skip them, and casts that nothing reads are removed."""
    fp16_twins: dict[str, gs.Tensor] = {}
    for node in nodes:
        for position in _convertible_positions(node):
            tensor = node.inputs[position]
            has_twin = tensor.name in fp16_twins
            node.inputs[position] = fp16_twins[tensor.name] if has_twin else editor.cast(tensor, np.float16)
        for tensor in list(node.outputs):
            twin = fp16_twins[tensor.name] = editor.detach(tensor)
            twin.dtype = np.dtype(np.float16)
            editor.cast_into(twin, tensor)
    editor.finish()
    # A failed check compares tensors by name, so a twin takes its original's name where that is now free.
    for name in fp16_twins.keys() - editor.graph.tensors().keys():
        fp16_twins[name].name = name
