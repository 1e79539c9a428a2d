"""Putting a node in the place of the subgraph that it matched."""

from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.editor import Editor
from detrt.graph.flow import between
from detrt.graph.matching import Match, Operand
from detrt.graph.operator import DOMAIN, GEOMETRY_INPUT
from detrt.graph.probe import Probe
from detrt.graph.subgraph import shape_result


def rewrite(graph: gs.Graph, matches: Sequence[Match], probe: Probe) -> None:
    editor = Editor(graph)
    for match in matches:
        _resolve_shape_readers(editor, match, probe)
    for match in matches:
        _insert(editor, match, probe)
    editor.finish()


def _insert(editor: Editor, match: Match, probe: Probe) -> None:
    dtype = np.float16 if match.operands[0].tensor.dtype == np.float16 else np.float32
    geometry = GEOMETRY_INPUT[match.attention.op_type]

    def read(index: int, operand: Operand) -> gs.Tensor:
        tensor = editor.cast(operand.tensor, np.float32 if index == geometry else dtype)
        if probe.shape(operand.tensor) != operand.shape:
            tensor = editor.reshape(tensor, (-1, *operand.shape[1:]))
        for op, number, neutral in (("Mul", operand.scale, 1), ("Add", operand.shift, 0)):
            if number != neutral:
                tensor = editor.add(op, [tensor, editor.constant(np.array(number, np.float32))])
        return tensor

    inputs = [read(index, operand) for index, operand in enumerate(match.operands)]
    output = editor.add(match.attention.op_type, inputs, domain=DOMAIN, **match.attention.attributes())
    result = match.result.tensor
    if (shape := probe.shape(result)) != match.result.shape:
        sides = zip(shape, probe.shape_at_one(result), strict=False)
        output = editor.reshape(output, [side if side == at_one else -1 for side, at_one in sides])
    if output.dtype != result.dtype:
        output = editor.cast_into(output, editor.variable(result.dtype))
    editor.detach(result)
    output.inputs[0].outputs = [result]


def _resolve_shape_readers(editor: Editor, match: Match, probe: Probe) -> None:
    """TorchScript's exporter reads the shapes of inner tensors, which would keep the old subgraph alive."""
    operands = [operand.tensor for operand in match.operands]
    for tensor in between(operands, [match.result.tensor]):
        if any(tensor is boundary for boundary in (*operands, match.result.tensor)):
            continue
        for node in [node for node in tensor.outputs if node.op == "Shape"]:
            if len(probe.shape_at_one(tensor)) != len(probe.shape(tensor)):
                continue
            at_one, at_two = shape_result(node, probe.shape_at_one(tensor)), shape_result(node, probe.shape(tensor))
            growth = at_two - at_one
            shape = editor.constant(at_one - growth)
            if growth.any():
                batch = editor.add("Shape", [editor.graph.inputs[0]], editor.variable(np.int64))
                batch = editor.add("Gather", [batch, editor.constant(np.array(0, np.int64))])
                shape = editor.add("Add", [editor.add("Mul", [batch, editor.constant(growth)]), shape])
            node.op, node.attrs, node.inputs = "Identity", {}, [shape]
