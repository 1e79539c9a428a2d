"""The demo's graph under the inputs and outputs of other projects' exports."""

import numpy as np
import onnx
import onnx.parser

_BOX_ROWS = "scores_all = Sigmoid (pred_logits)"
_TAILS = {
    "transformers": ("float[batch,50,3] logits, float[batch,50,4] pred_boxes", "logits = Identity (pred_logits)"),
    "rfdetr": (
        "float[batch,50,4] dets, float[batch,50,3] labels",
        "dets = Identity (pred_boxes) labels = Identity (pred_logits)",
    ),
    "rows": ("float[batch,50,7] output0", f"{_BOX_ROWS} output0 = Concat <axis = 2> (pred_boxes, scores_all)"),
    "labelled rows": (
        "float[batch,50,6] output0",
        f"""{_BOX_ROWS} top = ReduceMax <axes = [2]> (scores_all) index = ArgMax <axis = 2> (scores_all)
        label = Cast <to = 1> (index) output0 = Concat <axis = 2> (pred_boxes, top, label)""",
    ),
    "upstream": (
        "int64[batch,50] labels, float[batch,50,4] boxes, float[batch,50] scores",
        f"""{_BOX_ROWS} scores = ReduceMax <axes = [2], keepdims = 0> (scores_all)
        labels = ArgMax <axis = 2, keepdims = 0> (scores_all)
        to_corners = Constant <value = float[4,4] {{1,0,1,0, 0,1,0,1, -0.5,0,0.5,0, 0,-0.5,0,0.5}}> ()
        corners = MatMul (pred_boxes, to_corners) sides = Cast <to = 1> (orig_target_sizes)
        twice = Concat <axis = 1> (sides, sides) middle = Constant <value = int64[1] {{1}}> ()
        factors = Unsqueeze (twice, middle) boxes = Mul (corners, factors)""",
    ),
}
KINDS = tuple(_TAILS)


def with_signature(demo_onnx, kind, path):
    """The file keeps no description, as another project's would not."""
    model = onnx.load(demo_onnx)
    outputs, nodes = _TAILS[kind]
    tail = onnx.parser.parse_graph(f"tail (int64[batch,2] orig_target_sizes) => ({outputs}) {{ {nodes} }}")
    model.graph.node.extend(tail.node)
    model.graph.input.extend(tail.input if kind == "upstream" else [])
    del model.graph.output[:], model.metadata_props[:]
    model.graph.output.extend(tail.output)
    if kind == "rfdetr":  # It is fed with ImageNet's mean and deviation, which the demo must undo.
        for node in model.graph.node:
            node.input[:] = ["plain" if name == "images" else name for name in node.input]
        for name, values in (("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values).reshape(3, 1, 1), name))
        model.graph.node.insert(0, onnx.helper.make_node("Add", ["spread", "mean"], ["plain"]))
        model.graph.node.insert(0, onnx.helper.make_node("Mul", ["images", "std"], ["spread"]))
    onnx.save(model, path)
    return path
