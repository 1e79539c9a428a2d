"""Graphs with an If that depends on the data, and so cannot be folded away."""

import numpy as np
import onnx
import onnx.parser
import pytest

from detrt.graph.compile import optimization_passes, run_passes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.parity.graph_runner import graph_function
from models import run_onnx

INPUTS = [np.float32([[1, 2], [3, 5], [7, 11]]) / 3, np.float32([[-1, -2]]) / 3]


def branching_model(kind="float"):
    """Its branches read outer tensors, and hold the first names that detrt would give to new tensors."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        graph (float[B, 2] x) => (float[B, 2] y) <float[2, 2] wide = {{1, 2, 3, 4}}> {{
            rows = Cast <to = {1 if kind == "float" else 10}> (x)
            weight = CastLike (wide, rows)
            transposed = Transpose (weight)
            product = MatMul (rows, transposed)
            total = ReduceSum <keepdims = 0> (x)
            zero = Constant <value = float {{0}}> ()
            positive = Greater (total, zero)
            chosen = If (positive) <
                then_branch = yes () => ({kind}[B, 2] again) {{ again = MatMul (product, transposed) }},
                else_branch = no () => ({kind}[B, 2] last) {{
                    two = Constant <value = float {{2}}> ()
                    factor = Cast <to = {1 if kind == "float" else 10}> (two)
                    doubled = Mul (product, factor)
                    last = Neg (doubled)
                }}>
            y = Cast <to = 1> (chosen)
        }}""")
    branch = model.graph.node[-2].attribute[1].g
    for hint in ("tensor", "constant"):
        branch.node.extend(onnx.helper.make_node("Identity", ["last"], [f"detrt/{hint}_{n}"]) for n in range(20))
    names = [node.output[0] for node in branch.node[4:]]
    branch.node.append(onnx.helper.make_node("Max", names, ["the same"]))
    branch.output[0].name = "the same"
    return model


def test_new_names_are_not_those_of_a_branch():
    editor = Editor(Network.from_onnx(branching_model()).graph)
    assert editor.variable(np.float32).name == "detrt/tensor_20"


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_both_branches_keep_their_results_in_either_precision(kind, precision):
    feeds = [{"x": x} for x in INPUTS]
    network = run_passes(Network.from_onnx(branching_model(kind)), optimization_passes(True, precision, feeds))
    written = network.to_onnx()
    onnx.checker.check_model(written, full_check=True)
    assert network.precision == precision
    for feed in feeds:
        (expected,) = run_onnx(branching_model(), **feed)
        for actual in (run_onnx(written, **feed)[0], graph_function(Network.from_onnx(written))(feed)["y"]):
            np.testing.assert_allclose(actual, expected, rtol=3e-3, equal_nan=False)
