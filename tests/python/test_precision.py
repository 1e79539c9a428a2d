"""FP16 types in the graph, under real rounding."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16

import detrt
from detrt import SwapOptions
from detrt.graph.analysis.multiply_adds import multiply_adds
from detrt.graph.compile import read_network
from detrt.graph.network import Network
from detrt.graph.nodes import is_float
from detrt.graph.passes.precision import choose_types
from detrt.model.attention import MSDeformableAttention
from detrt.parity.graph_runner import graph_function
from detrt.progress import silent
from models import export_module, export_transformers, pictures
from written_models import written_model


def load(path):
    return read_network(path).network


def typed(original, precision, **feeds):
    feeds, network = feeds or {"images": pictures(1, (160, 160))}, original.copy()
    choose_types(network, silent, precision, [{name: x.numpy() for name, x in feeds.items()}])
    onnx.checker.check_model(network.to_onnx(), full_check=True)
    return network


def undone_casts(network):
    graph = network.graph
    casts = [node for node in graph.nodes if node.op == "Cast"]
    pairs = [(a, b) for a in casts for b in casts if b.inputs[0] is a.outputs[0] and is_float(a.inputs[0])]
    return [b.name for a, b in pairs if a.inputs[0].dtype == b.outputs[0].dtype]


def test_products_are_fp16_and_geometry_is_fp32(demo_onnx, tmp_path):
    result = detrt.swap(demo_onnx, tmp_path / "half.onnx", SwapOptions(precision="fp16"))
    assert result.precision == "fp16"
    onnx.checker.check_model(result.output, full_check=True)
    network = load(result.output)
    graph = network.graph

    def types(*ops):
        return {tuple(str(tensor.dtype) for tensor in node.inputs) for node in graph.nodes if node.op in ops}

    assert {dtype for inputs in types("Conv", "MatMul", "Gemm") for dtype in inputs} == {"float16"}
    assert types("MSDeformableAttention") == {("float16", "float16", "float16", "float32")}
    assert types("Clip") == {("float32",) * 3}
    assert types("LayerNormalization") == {("float32",) * 3}
    assert {str(tensor.dtype) for tensor in (*graph.inputs, *graph.outputs)} == {"float32"}
    assert undone_casts(network) == result.overflowing == []
    work = multiply_adds(graph, network.shapes)
    assert work["float16"] >= 0.95 * work.total()
    assert detrt.check_parity("demo", result.output).passed
    again = detrt.swap(result.output, tmp_path / "again.onnx", SwapOptions(precision="fp16"))
    assert again.output.read_bytes() == result.output.read_bytes()


def test_invalid_anchors_stay_fp32_at_a_size_with_as_many_tokens_as_640x640(small_model, tmp_path):
    original = export_transformers(small_model, tmp_path / "model.onnx", (512, 800), batch=1, dynamic=False)
    half = detrt.swap(original, tmp_path / "half.onnx", SwapOptions(precision="fp16")).output
    assert {layer.levels for layer in detrt.inspect(half).attention} == {((64, 100), (32, 50), (16, 25))}
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(half).graph.initializer]
    assert {str(w.dtype) for w in weights if w.dtype.kind == "f" and (np.abs(w) > 6e4).any()} == {"float32"}
    assert detrt.check_parity(original, half, detrt.ParityOptions(check=detrt.CheckOptions(samples=2))).problems() == []


def test_fp32_undoes_fp16(demo_swapped):
    half = typed(load(demo_swapped), "fp16")
    wide = typed(half, "fp32")
    assert wide.precision == "fp32"
    feeds = {"images": pictures(1, (160, 160)).numpy()}
    expected, actual = (graph_function(model, "exact")(feeds)["pred_boxes"] for model in (half, wide))
    assert np.abs(expected - actual).max() <= 1e-5


class SpelledNorm(torch.nn.Module):
    """A product with results near 1,000, whose squares overflow FP16, and a norm of separate operators."""

    def __init__(self, centred, axis):
        super().__init__()
        self.first, self.last, self.centred, self.axis = torch.nn.Conv1d(8, 8, 1), torch.nn.Linear(8, 8), centred, axis

    def forward(self, x):
        x = self.first(x)
        x = x - x.mean(self.axis, keepdim=True) if self.centred else x
        return self.last(x / ((x * x).mean(self.axis, keepdim=True) + 1e-6).sqrt())


@pytest.mark.parametrize(("centred", "axis"), [(True, -1), (True, 1), (False, -1)])
@torch.no_grad()
def test_rounding_fails_a_naive_conversion_and_passes_ours(centred, axis, tmp_path):
    torch.manual_seed(0)
    module, x = SpelledNorm(centred, axis), torch.randn(2, 8, 8) * 2000
    expected = module(x).numpy()
    ours = typed(load(export_module(module, {"x": x}, tmp_path / "wide.onnx", ["y"], opset=16)), "fp16", x=x)
    naive = load(export_module(module.half(), {"x": x.half()}, tmp_path / "naive.onnx", ["y"]))
    assert ours.precision == naive.precision == "fp16"

    def error(model, x):
        return np.abs(graph_function(model)({"x": x.numpy()})["y"] - expected).max()

    assert error(ours, x) <= 5e-3
    assert error(naive, x.half()) > 0.1
    repaired = typed(naive, "fp16", x=x.half())
    assert error(repaired, x.half()) <= 5e-3
    assert undone_casts(ours) == undone_casts(repaired) == []


@torch.no_grad()
def test_a_tensor_that_overflows_stays_fp32_and_is_listed(tmp_path):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 8, bias=False) for _ in range(4)]
    layers[1].weight *= 5e4
    layers[2].weight *= 1e-3
    module, x = torch.nn.Sequential(*layers), torch.randn(4, 8) * 10
    result = typed(load(export_module(module, {"x": x}, tmp_path / "model.onnx", ["y"])), "fp16", x=x)
    assert result.report.overflowing == ["/1/MatMul_output_0"]
    matmuls = [node for node in result.graph.nodes if node.op == "MatMul"]
    assert [str(node.inputs[1].dtype) for node in matmuls] == ["float16", "float32", "float32", "float16"]
    np.testing.assert_allclose(graph_function(result)({"x": x.numpy()})["y"], module(x), atol=0.2)


@torch.no_grad()
def test_a_tensor_stays_fp32_if_other_images_could_take_it_past_fp16(tmp_path):
    """On trained detectors, photographs took tensors to 7.3 times their peak on generated pictures."""
    module, x = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(2))), torch.ones(4, 1)
    module[0].weight[:], module[1].weight[:] = 9000, 1e-3
    result = typed(load(export_module(module, {"x": x}, tmp_path / "model.onnx", ["y"])), "fp16", x=x)
    np.testing.assert_allclose(graph_function(result)({"x": 10 * x.numpy()})["y"], 90, rtol=1e-3)


@torch.no_grad()
def test_a_tensor_that_came_near_its_limit_is_watched_on_every_image(tmp_path):
    module, x = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(2))), torch.ones(4, 1)
    module[0].weight[:], module[1].weight[:] = 1000, 1e-3
    network = load(export_module(module, {"x": x}, tmp_path / "model.onnx", ["y"]))
    choose_types(network, silent, "fp16", ({"x": factor * x.numpy()} for factor in [1] * 20 + [9, 1]))
    assert network.report.overflowing == ["/0/MatMul_output_0"]


class WideMap(MSDeformableAttention):
    def forward(self, query, reference, value):
        return super().forward(query, reference, value, [(2, 640)])


@torch.no_grad()
def test_locations_on_a_wide_map_stay_exact(tmp_path):
    torch.manual_seed(0)
    module = WideMap(16, 2, 1, 2)
    inputs = {"query": torch.randn(2, 50, 16), "reference": torch.rand(2, 50, 1, 2), "value": torch.randn(2, 1280, 16)}
    expected, feeds = module(**inputs).numpy(), {name: x.numpy() for name, x in inputs.items()}
    wide = export_module(module, inputs, tmp_path / "wide.onnx", ["y"])
    ours = load(detrt.swap(wide, tmp_path / "ours.onnx", SwapOptions(precision="fp16")).output)
    naive = Network.from_onnx(convert_float_to_float16(onnx.load(wide), keep_io_types=True))
    assert np.abs(graph_function(ours)(feeds)["y"] - expected).max() <= 0.01
    assert np.abs(graph_function(naive)(feeds)["y"] - expected).max() > 0.1


def types_in_fp16_plan(body, op):
    network = Network.from_onnx(written_model(body, x="B,4,6,6"))
    choose_types(network, silent, "fp16", [])
    return [str(node.outputs[0].dtype) for node in network.graph.nodes if node.op == op]


TINY = "tiny = Constant <value = float[4] {1e-8, 2e-8, 0, -1e-8}> ()"
LAYER_THEN_SUM = f"{TINY} a = MatMul (x, w6x4) b = Add (a, tiny)"


@pytest.mark.parametrize(
    ("body", "op", "expected"),
    [
        (f"{TINY} y = Conv (x, w4x4x1x1, tiny)", "Conv", "float16"),
        (f"{LAYER_THEN_SUM} y = MatMul (b, w4x4)", "Add", "float16"),
        (f"{LAYER_THEN_SUM} c = Div (a, b) y = MatMul (c, w4x4)", "Add", "float32"),
        (f"{LAYER_THEN_SUM} c = Transpose (b) d = Sqrt (c) e = Transpose (d) y = MatMul (e, w4x4)", "Add", "float32"),
        (f"{TINY} a = MatMul (x, w6x4) b = Mul (a, tiny) y = MatMul (b, w4x4)", "Mul", "float32"),
    ],
    ids=["a convolution's bias", "a matmul's bias", "a divisor's epsilon", "a root's epsilon", "a factor"],
)
def test_a_tiny_constant_keeps_its_node_in_fp32_unless_it_is_a_bias(body, op, expected):
    assert types_in_fp16_plan(body, op) == [expected]


def test_a_norm_that_a_matmul_reads_is_not_kept_in_fp32_for_the_residual():
    body = """
        a = LayerNormalization (x, w6) b = MatMul (a, w6x6) c = Add (a, b)
        d = LayerNormalization (c, w6) y = MatMul (d, w6x6)"""
    assert types_in_fp16_plan(body, "LayerNormalization") == ["float32"] * 2
    assert types_in_fp16_plan(body, "Add") == ["float16"]


def test_a_class_token_does_not_keep_what_it_joins_in_fp32():
    body = """
        a = MatMul (x, w6x6) size = Shape (x) token = Expand (w6, size) b = Concat <axis = 2> (token, a)
        c = LayerNormalization (b, w6) y = MatMul (c, w6x6)"""
    assert types_in_fp16_plan(body, "Concat") == ["float16"]
