"""Planting faults in graphs, and giving the demo other inputs and outputs."""

import numpy as np
import onnx
import onnx.parser

from detrt.graph.compile import read_network, write_network


def attention_nodes(graph):
    return [node for node in graph.nodes if node.domain == "detrt"]


def change_references(graph, op, values):
    for number, node in enumerate(attention_nodes(graph)):
        node.inputs[3] = apply(graph, node.inputs[3], op, values, f"reference {number}")


def apply(graph, tensor, op, values, name):
    attributes = {"axis": -1} if op == "Gather" else {}
    operand = np.array(values, np.int64 if op in ("Gather", "Reshape") else np.float32)
    (result,) = graph.layer(op=op, inputs=[tensor, operand], outputs=[name], attrs=attributes)
    result.dtype = tensor.dtype
    return result


def change_output(graph, index, op, values):
    output = graph.outputs[index]
    name, output.name = output.name, "sound"
    graph.outputs[index] = apply(graph, output, op, values, "faulty")
    graph.outputs[index].name = name


def swap_levels(graph):
    for node in attention_nodes(graph):
        node.attrs["point_levels"] = node.attrs["point_levels"][::-1]


def rotate_classes(graph):
    change_output(graph, 0, "Gather", np.roll(np.arange(graph.outputs[0].shape[-1]), 1))


def mix_images(graph):
    images = graph.inputs[0]
    readers = list(images.outputs)
    (mean,) = graph.layer(op="ReduceMean", inputs=[images], outputs=["mean"], attrs={"axes": [0]})
    for node in readers:
        node.inputs[0] = apply(
            graph, graph.layer(op="Add", inputs=[images, mean], outputs=["sum"])[0], "Mul", 0.5, "mixed"
        )


def with_fault(path, plant, output):
    network = read_network(path).network
    with network.edit():
        plant(network.graph)
    write_network(network, output)
    return output


def wrapped(model, path, outputs, after="", inputs="float[N,3,160,160] images", before=""):
    """Write the demo's export between other nodes, in ONNX's text. They give it `pixels`, and read `pred_*`."""
    model = onnx.load(model)
    for node in model.graph.node:
        node.input[:] = ["pixels" if name == "images" else name for name in node.input]
    texts = before or "pixels = Identity (images)", after
    first, last = (onnx.parser.parse_graph(f"g ({inputs}) => ({outputs}) {{ {text} }}") for text in texts)
    graph = onnx.helper.make_graph(
        [*first.node, *model.graph.node, *last.node], "wrapped", last.input, last.output, model.graph.initializer
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version), path)
    return path


def with_outputs(model, path, after):
    """Write the demo with its usual outputs, under transformers' names, which `after` computes from `pred_*`."""
    renamed = onnx.load(wrapped(model, path, "float[N,50,3] logits, float[N,50,4] boxes", after))
    for node in renamed.graph.node:
        for names in (node.input, node.output):
            names[:] = [{"pred_boxes": "sound_boxes", "boxes": "pred_boxes"}.get(name, name) for name in names]
    renamed.graph.output[1].name = "pred_boxes"
    onnx.save(renamed, path)
    return path
