"""Computing only for the selected queries what the graph computes for every token and then selects from.

RT-DETR runs its encoder's box head on all 8,400 tokens and keeps 300 of the results. A layer that treats each token
on its own gives the same rows if the tokens are selected first.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import descendants
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import LAYOUT_OPS, MATMUL_OPS, display_name, is_constant, is_float
from detrt.graph.rule import RefusalError, Rewrite, Rule

_ROWS_IN_FIRST_INPUT_OPS = MATMUL_OPS | {"LayerNormalization", "ReduceMean", "Reshape", "Slice", "Split"}
_ROW_WISE_OPS = _ROWS_IN_FIRST_INPUT_OPS | frozenset(
    {"Add", "Cast", "Clip", "Concat", "Div", "Erf", "Exp", "Gelu", "Identity", "LeakyRelu", "Mul", "Relu", "Sigmoid"}
    | {"Pow", "Reciprocal", "Sqrt", "Sub", "Tanh", "Where"}
)


@dataclass(frozen=True)
class _Selection:
    """The indices of a TopK, and the GatherElements nodes that use them."""

    indices: gs.Tensor
    gathers: list[gs.Node]


@dataclass(frozen=True)
class _Tokens:
    """Tells which tensors have a row for each token."""

    shapes: TensorShapes
    count: int

    def leading_shape(self, tensor: gs.Tensor) -> tuple[int, ...]:
        return self.shapes.of(tensor)[:-1] if self.shapes.knows(tensor) else ()

    def has_rows_per_image(self, tensor: gs.Tensor) -> bool:
        return self.leading_shape(tensor) in ((self.shapes.batch, self.count), (self.shapes.batch * self.count,))

    def has_rows(self, tensor: gs.Tensor) -> bool:
        """All images may share the rows too, as they share the anchors."""
        return self.has_rows_per_image(tensor) or self.leading_shape(tensor) in ((1, self.count), (self.count,))

    def row_inputs(self, node: gs.Node) -> list[gs.Tensor]:
        return list(filter(self.has_rows, node.inputs[:1] if node.op in _ROWS_IN_FIRST_INPUT_OPS else node.inputs))


@dataclass(frozen=True)
class _RowWiseLayers:
    selection: _Selection
    tokens: _Tokens
    nodes: list[gs.Node]
    """These treat each token on its own, and only the gathers need their results."""


class SelectRowsFirst(Rule[_Selection, _RowWiseLayers]):
    name = "selected rows"
    summary = "matmuls moved after the query selection"

    def find(self, network: Network) -> Iterator[tuple[str, _Selection]]:
        for top_k in (node for node in network.graph.nodes if node.op == "TopK"):
            if gathers := _gathers(network, top_k):
                yield display_name(top_k), _Selection(top_k.outputs[1], gathers)

    def check(self, network: Network, site: _Selection) -> _RowWiseLayers:
        shapes = network.shapes
        if shapes.of(site.indices)[:-1] != (shapes.batch,):
            raise RefusalError("it does not select one list of tokens for each image")
        tokens = _Tokens(shapes, shapes.of(site.gathers[0].inputs[0])[1])
        nodes = _row_wise_nodes(network.graph, site.gathers, tokens)
        if not any(node.op in MATMUL_OPS for node in nodes):
            raise RefusalError("no matmul before it both treats each token on its own and has no other reader")
        return _RowWiseLayers(site, tokens, nodes)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _RowWiseLayers) -> Rewrite:
        indices, tokens = match.selection.indices, match.tokens
        queries = shapes.of(indices)[1]
        row_numbers = editor.reshape(indices, (-1, queries, 1))
        selected: dict[str, gs.Tensor] = {}
        sources = []

        def selected_shape(tensor: gs.Tensor) -> tuple[int, ...]:
            return (-1, *[queries] * (len(shapes.of(tensor)) - 2), shapes.of(tensor)[-1])

        def select(tensor: gs.Tensor) -> gs.Tensor:
            if tensor.name not in selected:
                shape = shapes.of(tensor)
                if tokens.has_rows_per_image(tensor):
                    table = tensor if len(shape) == 3 else editor.reshape(tensor, (-1, tokens.count, shape[-1]))
                    rows = editor.add("GatherND", [table, row_numbers], batch_dims=1)
                    rows = rows if len(shape) == 3 else editor.reshape(rows, selected_shape(tensor))
                else:
                    rows = editor.add("Gather", [editor.reshape(tensor, shape[-2:]), indices])
                selected[tensor.name] = rows
                sources.append(tensor)
            return selected[tensor.name]

        for node in match.nodes:
            substitutes = {tensor.name: select(tensor) for tensor in tokens.row_inputs(node)}
            if node.op == "Reshape":
                substitutes[node.inputs[1].name] = editor.integers(selected_shape(node.outputs[0]))
            copies = editor.clone([node], substitutes)
            selected |= {tensor.name: copies[tensor.name] for tensor in node.outputs}
        replacements = [(n.outputs[0], editor.add("Identity", [select(n.inputs[0])])) for n in match.selection.gathers]
        test_indices = np.random.default_rng(0).integers(tokens.count, size=shapes.of(indices))
        matmuls = sum(node.op in MATMUL_OPS for node in match.nodes)
        return Rewrite(replacements, [*sources, indices], {indices.name: test_indices}, count=matmuls)


def needed_only_for_selected_rows(network: Network, top_k: gs.Node, without: gs.Node) -> set[str]:
    """Name the tensors that this rule would compute for the selected rows alone, if the node `without` were gone."""
    if not (gathers := _gathers(network, top_k)):
        return set()
    tokens = _Tokens(network.shapes, network.shapes.of(gathers[0].inputs[0])[1])
    return {t.name for node in _row_wise_nodes(network.graph, [*gathers, without], tokens) for t in node.outputs}


def _gathers(network: Network, top_k: gs.Node) -> list[gs.Node]:
    graph = network.graph
    reshaped_indices = descendants(graph, top_k.outputs[1:], stop={node.op for node in graph.nodes} - LAYOUT_OPS)
    return [
        node
        for node in graph.nodes
        if node.op == "GatherElements" and node.inputs[1].name in reshaped_indices and is_float(node.inputs[0])
        if len(network.shapes.of(node.inputs[0])) == 3
    ]


def _row_wise_nodes(graph: gs.Graph, readers: list[gs.Node], tokens: _Tokens) -> list[gs.Node]:
    """Walk back from the readers, taking each row-wise node whose results only they and the nodes taken so far read."""
    taken = {id(node) for node in readers}
    outputs = {tensor.name for tensor in graph.outputs}
    nodes = []
    for node in reversed(graph.nodes):
        is_private = all(t.name not in outputs and all(id(r) in taken for r in t.outputs) for t in node.outputs)
        if is_private and node.op in _ROW_WISE_OPS and all(map(tokens.has_rows_per_image, node.outputs)):
            inputs = node.inputs[:1] if node.op == "Reshape" else node.inputs
            with_rows = {tensor.name for tensor in tokens.row_inputs(node)}
            if with_rows and all(is_constant(t) or t.name in with_rows or not t.name for t in inputs):
                taken.add(id(node))
                nodes.append(node)
    return nodes[::-1]
