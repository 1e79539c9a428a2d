"""Merging the linear layers that feed attention nodes from one tensor into one matmul.

Each node then reads its own columns of the result in place. This joins a layer's offsets with its logits, and the
values of all layers with each other and with the tokens' scores.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import between
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import display_name
from detrt.graph.operators import COLUMN_ATTRIBUTES, is_attention
from detrt.graph.passes.rewrites.linear import ALIGNMENT, Linear, linear_before
from detrt.graph.rule import RefusalError, Rewrite, Rule

_Layers = list[Linear]
_TOLERANCE = 2e-3
"""Sampling magnifies the rounding of an offset by the width of its level."""


@dataclass(frozen=True)
class _Site:
    for_attention: _Layers
    others: _Layers


@dataclass(frozen=True)
class _Merge:
    layers: _Layers
    attention_outputs: list[gs.Tensor]
    """These are the outputs of the attention nodes that read the layers."""
    is_padded: bool
    """Whether to add columns that keep the rows aligned. A score head may have any number of classes."""


class MergeMatmuls(Rule[_Site, _Merge]):
    name = "merged matmuls"
    summary = "matmuls merged into others"

    def find(self, network: Network) -> Iterator[tuple[str, _Site]]:
        by_source: dict[str, dict[str, Linear]] = defaultdict(dict)
        # Values come first in a merged matmul, where their columns are aligned for the kernel's wide loads.
        for position in range(len(COLUMN_ATTRIBUTES)):
            for node in network.attention_nodes:
                if _reads_by_column(node, position) and (layer := linear_before(network, node.inputs[position])):
                    by_source[layer.source.name][layer.result.name] = layer
        for by_result in by_source.values():
            layers = list(by_result.values())
            if len(layers) + len(others := _other_matmuls(network, layers)) > 1:
                yield display_name(layers[0].result.outputs[0]), _Site(layers, others)

    def check(self, network: Network, site: _Site) -> _Merge:
        for_attention = [layer for layer in site.for_attention if _is_read_only_by_column(layer.result)]
        if not for_attention or len(layers := for_attention + site.others) < 2:
            raise RefusalError("other nodes than attention read the layers' results too")
        if len({len(layer.weight) for layer in layers}) > 1:
            raise RefusalError("the layers take rows of different widths")
        outputs = {node.outputs[0].name: node.outputs[0] for layer in for_attention for node in layer.result.outputs}
        return _Merge(layers, list(outputs.values()), is_padded=bool(site.others))

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Merge) -> Rewrite:
        layers = match.layers
        source, rows = layers[0].source, layers[0].rows(editor, shapes)
        weight, bias = np.hstack([layer.weight for layer in layers]), np.hstack([layer.bias for layer in layers])
        padding = -len(bias) % ALIGNMENT if match.is_padded else 0
        weight, bias = np.pad(weight, ((0, 0), (0, padding))), np.pad(bias, (0, padding))
        product = editor.add("MatMul", [rows, editor.constant(np.ascontiguousarray(weight, rows.dtype))])
        merged = editor.add("Add", [product, editor.constant(bias.astype(rows.dtype))])

        widths = (layer.bias.size for layer in layers)
        starts = {layer.result.name: start for layer, start in zip(layers, accumulate(widths, initial=0), strict=False)}
        # The layers' own results are replaced too, though nothing will read them, so that the proof compares them.
        replacements, inputs = [], [source]
        for layer in layers:
            columns = editor.slice(merged, starts[layer.result.name], layer.bias.size, axis=2)
            replacements.append((layer.result, editor.reshape(columns, shapes.reshape_target(layer.result))))
        for node in (output.inputs[0] for output in match.attention_outputs):
            attributes = dict(node.attrs)
            for column, tensor in zip(COLUMN_ATTRIBUTES, node.inputs, strict=False):
                if tensor.name in starts:
                    attributes[column] += starts[tensor.name]
            new_inputs = [merged if tensor.name in starts else tensor for tensor in node.inputs]
            result = editor.add(node.op, new_inputs, domain=node.domain, **attributes)
            replacements.append((node.outputs[0], result))
            inputs += [tensor for tensor in node.inputs if tensor.name not in starts]
        return Rewrite(replacements, inputs, tolerance=_TOLERANCE, count=len(layers) - 1)


def _other_matmuls(network: Network, layers: _Layers) -> _Layers:
    """List the other matmuls of the layers' source whose readers work element by element, and so can read columns."""
    source = layers[0].source
    merged = {tensor.name for tensor in between([source], [layer.result for layer in layers])}
    results = [node.outputs[0] for node in source.outputs if node.op == "MatMul" and node.outputs[0].name not in merged]
    others = [
        linear_before(network, result)
        for result in results
        if all(node.op in ("Add", "Mul", "Where") for node in result.outputs)
    ]
    return [layer for layer in others if layer and layer.source is source]


def _reads_by_column(node: gs.Node, position: int) -> bool:
    return is_attention(node) and position < len(COLUMN_ATTRIBUTES) and COLUMN_ATTRIBUTES[position] in node.attrs


def _is_read_only_by_column(tensor: gs.Tensor) -> bool:
    return all(_reads_by_column(node, i) for node in tensor.outputs for i, t in enumerate(node.inputs) if t is tensor)
