"""Writing Q/DQ nodes into a graph, in the form that every TensorRT from 10.3 on parses as strongly typed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.passes.quantize.calibration import Values
from detrt.graph.passes.quantize.layers import Layer, nodes_by_name
from detrt.graph.passes.quantize.weights import RoundedWeights

FP16_SCALES_OPSET = 19
"""DequantizeLinear gives the type of its scale, which can be FP16 only from this opset on."""


@dataclass(frozen=True)
class Quantizers:
    """All that it takes to write any of the layers in INT8."""

    scales: Mapping[str, Values]
    """These are the activations' scales, by the tensors' names."""
    weights: Mapping[str, RoundedWeights]
    """These are by the layers' names."""

    def write(self, network: Network, layers: Iterable[Layer]) -> Network:
        """Edit the network and return it. Each pair takes its reader's type, so no cast comes between the two."""
        nodes, pairs = nodes_by_name(network.graph), dict[str, gs.Tensor]()
        with network.edit(keeps_shapes=True) as editor:
            for layer in layers:
                for site in layer.sites:
                    tensor = nodes[site.node].inputs[site.position]
                    if tensor.name not in pairs:
                        pairs[tensor.name] = _add_pair(editor, tensor, self.scales[site.tensor])
                    nodes[site.node].inputs[site.position] = pairs[tensor.name]
                conv, rounded = nodes[layer.name], self.weights[layer.name]
                dtype = conv.inputs[1].dtype
                weights, bias = (editor.constant(array.astype(dtype)) for array in (rounded.weights, rounded.bias))
                conv.inputs = [conv.inputs[0], _add_pair(editor, weights, rounded.scales, axis=0), bias]
        return network


def remove_quantizers(network: Network) -> Network:
    """Take out the pairs that `Quantizers.write` put in, and return the network. The weights stay rounded."""
    with network.edit(keeps_shapes=True) as editor:
        for node in network.graph.nodes:
            if node.op == "DequantizeLinear":
                editor.replace(node.outputs[0], node.i().inputs[0])
    return network


def _add_pair(editor: Editor, tensor: gs.Tensor, scale: Values, **attrs: int) -> gs.Variable:
    """The zero point is written out, since ONNX would otherwise take the result to be unsigned."""
    grid = [editor.constant(scale.astype(tensor.dtype)), editor.constant(np.zeros(scale.shape, np.int8))]
    integers = editor.add("QuantizeLinear", [tensor, *grid], editor.variable(np.int8), None, **attrs)
    return editor.add("DequantizeLinear", [integers, *grid], editor.variable(tensor.dtype), None, **attrs)
