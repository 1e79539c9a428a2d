"""Writing a merged matmul as one matmul for each of its readers, for an engine without the plugin.

The plugin reads its columns of a merged matmul in place, but the portable body slices them out. TensorRT-RTX reads up
to three slices of a matmul in place, and may copy them if there are more. Separate matmuls it merges by itself, and
reads in place however many there are.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import display_name, is_constant
from detrt.graph.operators import is_attention
from detrt.graph.passes.rewrites.linear import Linear, linear_before
from detrt.graph.rule import RefusalError, Rewrite, Rule

_MOST_SLICES_IN_PLACE = 3
_TEST_QUERIES = 8


@dataclass(frozen=True)
class _Readers:
    layer: Linear
    columns: list[tuple[gs.Node, slice]]


class SeparateColumns(Rule[gs.Tensor, _Readers]):
    name = "separate columns"
    needs_predictable_shapes = False

    def find(self, network: Network) -> Iterator[tuple[str, gs.Tensor]]:
        for values in {node.inputs[0].name: node.inputs[0] for node in network.attention_nodes}.values():
            # D-FINE's layers all read the same columns.
            if len({columns.start for node in values.outputs if (columns := _columns(node))}) > _MOST_SLICES_IN_PLACE:
                yield display_name(values.outputs[0]), values

    def check(self, network: Network, site: gs.Tensor) -> _Readers:
        layer = linear_before(network, site)
        readers = [(node, columns) for node in site.outputs if (columns := _columns(node))]
        if not layer or len(readers) < len(site.outputs):
            raise RefusalError("the values are not a linear layer's result that is only read by column")
        return _Readers(layer, readers)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Readers) -> Rewrite:
        layer, replacements, others = match.layer, [], []
        rows = layer.rows(editor, shapes)
        for node, columns in match.columns:
            product = editor.add("MatMul", [rows, editor.floats(layer.weight[:, columns], rows)])
            result = editor.add("Add", [product, editor.floats(layer.bias[columns], rows)])
            if is_attention(node):
                attributes = node.attrs | {"value_column": 0}
                result = editor.add(node.op, [result, *node.inputs[1:]], domain=node.domain, **attributes)
                others += node.inputs[1:]
            replacements.append((node.outputs[0], result))
        # An attention node treats all queries alike, and its other inputs have them on their second axis.
        measured = {tensor.name: shapes.at_batch_one(tensor) for tensor in others}
        few = {name: (shape[0], min(shape[1], _TEST_QUERIES), *shape[2:]) for name, shape in measured.items()}
        test_shapes = {} if any(map(is_constant, others)) else few
        return Rewrite(replacements, [layer.source, *others], at_batch_one=True, test_shapes=test_shapes)


def _columns(node: gs.Node) -> slice | None:
    """Return the columns that an attention node reads, or a Slice as `MergeMatmuls` writes it."""
    if is_attention(node):
        start = node.attrs["value_column"]
        return slice(start, start + node.attrs["heads"] * node.attrs["channels"])
    if node.op == "Slice" and all(map(is_constant, node.inputs[1:])):
        return slice(int(node.inputs[1].values[0]), int(node.inputs[2].values[0]))
    return None
