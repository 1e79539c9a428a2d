"""Small graphs written in ONNX's text syntax, which are much quicker to make than exported ones."""

import math
import re

import numpy as np
import onnx
import onnx.parser

from detrt.graph.network import Network
from detrt.graph.passes.rewrites.rules import rewrite_graph
from detrt.progress import silent
from models import assert_close, run_onnx


def written_model(body, opset=17, outputs="y", **inputs):
    """Each input is given its shape as "B,4,6,6", and the body may name constants that it does not define.

    `w8x4` is random and has that shape, `p8` is also positive, and `w8x4_b` is another of the same shape. `i0_2` is the
    list of integers [0, 2], in which `m1` stands for -1.
    """
    declared = ", ".join(f"float[{shape}] {name}" for name, shape in inputs.items())
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "detrt" : 1]>'
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    model, rng = (
        onnx.parser.parse_model(f"{header} g ({declared}) => ({results}) {{ {body} }}"),
        np.random.default_rng(0),
    )
    for name in sorted({name for node in model.graph.node for name in node.input}):
        if match := re.fullmatch(r"([wp])(\d[\dx]*)(_\w+)?", name):
            shape = [int(size) for size in match[2].split("x")]
            values = rng.uniform(0.5 if match[1] == "p" else -1, 1, shape) / math.prod(shape[1:]) ** 0.5
            model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
        elif re.fullmatch(r"im?\d[m\d_]*", name):
            values = np.array([int(number.replace("m", "-")) for number in name[1:].split("_")])
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def assert_same_results(original, network, batches=(1, 5)):
    rng, before, after = np.random.default_rng(1), Network.from_onnx(original), network.to_onnx()
    for batch in batches:
        feeds = {name: rng.normal(size=spec.at_batch(batch)).astype(spec.dtype) for name, spec in before.inputs.items()}
        assert_close(run_onnx(after, **feeds), run_onnx(before.to_onnx(), **feeds))


def rewritten(model):
    """Apply every rewrite, and show that the results stay the same."""
    network = Network.from_onnx(model)
    network.compiled = False
    rewrite_graph(network, silent)
    assert_same_results(model, network)
    return network


def reasons(network, rule):
    return [refusal.reason for refusal in network.report.refusals if refusal.rule == rule]
