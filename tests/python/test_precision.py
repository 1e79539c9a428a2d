"""FP16 types in the graph, under real rounding."""

import numpy as np
import onnx
import pytest
import torch

import detrt
from detrt import SwapOptions
from detrt.graph import onnx_file
from detrt.graph.precision import precision_of, set_precision
from detrt.parity.check import cpu_function
from models import export_module, pictures


def with_precision(model, precision):
    graph = onnx_file.to_graph(model)
    set_precision(graph, precision)
    result = onnx_file.to_model(graph)
    onnx.checker.check_model(result, full_check=True)
    return result


def test_products_are_fp16_and_geometry_is_fp32(demo_onnx, tmp_path):
    result = detrt.swap(demo_onnx, tmp_path / "half.onnx", SwapOptions(precision="fp16"))
    assert result.precision == "fp16"
    onnx.checker.check_model(result.output, full_check=True)
    graph = onnx_file.to_graph(onnx.load(result.output))

    def types(*ops):
        return {tuple(str(tensor.dtype) for tensor in node.inputs) for node in graph.nodes if node.op in ops}

    assert {dtype for inputs in types("Conv", "MatMul", "Gemm") for dtype in inputs} == {"float16"}
    assert types("MSDeformableAttention") == {("float16", "float16", "float16", "float32")}
    assert types("Log") == {("float32",)}
    assert types("LayerNormalization") == {("float32",) * 3}
    assert {str(tensor.dtype) for tensor in (*graph.inputs, *graph.outputs)} == {"float32"}
    assert detrt.check_parity("demo", result.output).passed


def test_fp32_undoes_fp16(demo_swapped):
    half = with_precision(onnx.load(demo_swapped), "fp16")
    wide = with_precision(half, "fp32")
    assert precision_of(wide) == "fp32"
    feeds = {"images": pictures(1, (160, 160)).numpy()}
    expected, actual = (cpu_function(model, rounding=False)(feeds)["pred_boxes"] for model in (half, wide))
    assert np.abs(expected - actual).max() <= 1e-5


class SpelledNorm(torch.nn.Module):
    """A product with results near 1,000, whose squares overflow FP16, and a norm of separate operators."""

    def __init__(self, centred):
        super().__init__()
        self.first, self.last, self.centred = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), centred

    def forward(self, x):
        x = self.first(x)
        x = x - x.mean(-1, keepdim=True) if self.centred else x
        return self.last(x / ((x * x).mean(-1, keepdim=True) + 1e-6).sqrt())


@pytest.mark.parametrize("centred", [True, False])
@torch.no_grad()
def test_rounding_fails_a_naive_conversion_and_passes_ours(centred, tmp_path):
    torch.manual_seed(0)
    module, x = SpelledNorm(centred), torch.randn(2, 8) * 2000
    expected = module(x).numpy()
    ours = with_precision(onnx.load(export_module(module, {"x": x}, tmp_path / "wide.onnx", ["y"])), "fp16")
    naive = onnx.load(export_module(module.half(), {"x": x.half()}, tmp_path / "naive.onnx", ["y"]))
    assert precision_of(ours) == precision_of(naive) == "fp16"

    def error(model, x):
        return np.abs(cpu_function(model, rounding=True)({"x": x.numpy()})["y"] - expected).max()

    assert error(ours, x) <= 5e-3
    assert error(naive, x.half()) > 0.1
    assert error(with_precision(naive, "fp16"), x.half()) <= 5e-3
