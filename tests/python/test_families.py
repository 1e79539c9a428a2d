"""Small exports of each of transformers' families, by both exporters and after other tools."""

import re

import numpy as np
import onnx
import onnxruntime
import onnxslim
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from polygraphy.backend.onnx import fold_constants

import detrt
from detrt import InputError, SwapOptions
from detrt.graph.analysis import query_chunks
from families import SIZE, d_fine, deformable_detr, deimv2_with_dinov3, rf_detr
from models import assert_close, export_transformers, operators, pictures, run_onnx, transformers_model

FUSED, PLAIN = "MSDeformableAttention", "MSDeformableSampling"


def assert_passes(original, candidate):
    few = detrt.ParityOptions(check=detrt.CheckOptions(samples=8), shapes={"pixel_values": (2, 3, *SIZE)})
    assert detrt.check_parity(original, candidate, few).problems() == []


def swapped_alike(original, tmp_path, nodes, batches=(2,), mask=False):
    result = detrt.swap(original, tmp_path / "swapped.onnx")
    counts = operators(result.output)
    assert ({form: counts[form] for form in nodes}, counts["GridSample"], result.left_alone) == (nodes, 0, [])
    for batch in batches:
        feeds = {"pixel_values": pictures(batch, SIZE)}
        if mask:
            feeds["pixel_mask"] = np.ones((batch, *SIZE), np.int64)
            feeds["pixel_mask"][-1, 96:] = feeds["pixel_mask"][-1, :, 64:] = 0
        assert_close(run_onnx(result.output, **feeds), run_onnx(original, **feeds), 2e-4)
    return result


@pytest.mark.parametrize(
    ("model", "nodes", "settings"),
    [
        (lambda: deformable_detr(two_stage=True, with_box_refine=True), 3, {"mask": True, "opset": 20}),
        (rf_detr, 2, {"dynamo": True, "dynamic": False, "opset": 21}),
        (transformers_model, 2, {"dynamo": True, "dynamic": False, "opset": 23}),
    ],
    ids=["Deformable DETR with a mask", "RF-DETR by dynamo", "RT-DETR by dynamo"],
)
def test_family(model, nodes, settings, tmp_path):
    original = export_transformers(model(), tmp_path / "model.onnx", SIZE, **settings)
    batches = (1, 3) if settings.get("dynamic", True) else (2,)
    swapped_alike(original, tmp_path, {FUSED: nodes}, batches, settings.get("mask", False))


def test_a_float64_grid_is_narrowed(tmp_path):
    model, images = deformable_detr(), pictures(2, SIZE)
    original = export_transformers(model, tmp_path / "model.onnx", SIZE, dynamic=False)
    with pytest.raises(Exception, match="implementation for GridSample"):
        run_onnx(original, pixel_values=images)
    result = detrt.swap(original, tmp_path / "swapped.onnx")
    assert (result.attention_nodes, result.left_alone) == (3, [])
    with torch.no_grad():
        expected = model(images)
    assert_close(run_onnx(result.output, pixel_values=images), [expected.logits, expected.pred_boxes], 2e-4)
    assert_passes(original, result.output)


@pytest.mark.parametrize("slim", [True, False])
def test_an_export_with_branches_passes_in_fp16(tmp_path, slim):
    original = export_transformers(deimv2_with_dinov3(), tmp_path / "model.onnx", SIZE)
    assert operators(original)["If"]
    result = detrt.swap(original, tmp_path / "swapped.onnx", SwapOptions(precision="fp16", slim=slim))
    assert (result.attention_nodes, operators(result.output)["If"]) == (2, 0)
    assert_passes(original, result.output)


def test_a_first_layer_that_folding_made_constant(tmp_path):
    original = export_transformers(deformable_detr(), tmp_path / "model.onnx", SIZE)
    onnx.save(onnxslim.slim(onnx.load(original), input_shapes=["pixel_values:2,3,128,128"]), original)
    swapped_alike(original, tmp_path, {FUSED: 2, PLAIN: 1})


@pytest.fixture(scope="module")
def exported(small_model, tmp_path_factory):
    return export_transformers(small_model, tmp_path_factory.mktemp("tools") / "model.onnx", SIZE, dynamic=False)


@pytest.mark.parametrize("tool", [onnxslim.slim, fold_constants])
def test_other_tools_may_run_before_and_after(exported, tmp_path, tool):
    onnx.save(tool(onnx.load(exported)), tmp_path / "model.onnx")
    result = swapped_alike(tmp_path / "model.onnx", tmp_path, {FUSED: 2})
    assert "4 matmuls moved after the query selection" in result.rewrites
    images = pictures(2, SIZE)
    assert_close(run_onnx(tool(onnx.load(result.output)), pixel_values=images), run_onnx(exported, pixel_values=images))


@pytest.mark.parametrize("precision", [None, "fp16", "fp32"])
def test_an_fp16_file_keeps_its_types(exported, tmp_path, precision):
    onnx.save(convert_float_to_float16(onnx.load(exported)), tmp_path / "half.onnx")
    result = detrt.swap(tmp_path / "half.onnx", tmp_path / "swapped.onnx", SwapOptions(precision=precision))
    onnx.checker.check_model(result.output, full_check=True)
    found = detrt.inspect(result.output)
    assert {tensor.dtype for tensor in (*found.inputs.values(), *found.outputs.values())} == {"float16"}
    assert [layer.form for layer in found.attention] == ["fused"] * 2
    assert_passes(exported, result.output)


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_a_file_from_onnx_runtimes_optimizer_is_named_as_such_and_still_detects(command, demo_onnx, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = "optimized.onnx"
    onnxruntime.InferenceSession(demo_onnx, options)
    for arguments in (["swap", "-o", "out.onnx"], ["inspect"], ["build"]):
        result = command(arguments[0], "optimized.onnx", *arguments[1:])
        assert result.status == 2
        assert re.search("ONNX Runtime's optimizer.*QuickGelu.*from before that optimizer", result.json["error"])
    assert detrt.check_parity(demo_onnx, "optimized.onnx").passed


def test_onnx_runtimes_operators_in_the_standard_domain_are_not_called_damage(command, demo_onnx):
    model = onnx.load(demo_onnx)
    norm = next(node for node in model.graph.node if node.op_type == "LayerNormalization")
    norm.op_type = "SimplifiedLayerNormalization"
    del norm.input[2:]
    onnx.save(model, "optimized.onnx")
    error = command("swap", "optimized.onnx", "-o", "out.onnx").json["error"]
    assert "optimizer, which wrote operators of its own (SimplifiedLayerNormalization)" in error


class Pictures(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"pixel_values": pictures(2, SIZE).numpy()}])

    def get_next(self):
        return next(self.feeds, None)


def test_quantizers_are_kept(exported, tmp_path):
    quantized = tmp_path / "quantized.onnx"
    quantization.quantize_static(exported, quantized, Pictures(), op_types_to_quantize=["Conv", "MatMul"])
    for precision in (None, "fp16"):
        counts = operators(detrt.swap(quantized, tmp_path / "swapped.onnx", SwapOptions(precision=precision)).output)
        assert (counts[FUSED], counts["GridSample"]) == (2, 0)
        assert all(counts[op] == operators(quantized)[op] for op in ("QuantizeLinear", "DequantizeLinear"))
    quantization.quantize_static(exported, quantized, Pictures(), op_types_to_quantize=["Mul", "Unsqueeze"])
    with pytest.raises(InputError, match="samples are quantized"):
        detrt.swap(quantized, tmp_path / "swapped.onnx")


@pytest.mark.parametrize("own_domain", [False, True], ids=["standard Q/DQ", "ONNX Runtime's Q/DQ"])
def test_a_quantized_file_still_runs_once_swapped(exported, tmp_path, monkeypatch, own_domain):
    monkeypatch.setattr(query_chunks, "_MAX_UNCHUNKED_ELEMENTS", 0)
    quantized, settings = tmp_path / "quantized.onnx", {"UseQDQContribOps": own_domain}
    quantization.quantize_static(
        exported, quantized, Pictures(), op_types_to_quantize=["Conv", "MatMul"], extra_options=settings
    )
    for precision in (None, "fp16"):
        swapped = detrt.swap(quantized, tmp_path / "swapped.onnx", SwapOptions(precision=precision)).output
        assert np.isfinite(run_onnx(swapped, pixel_values=pictures(2, SIZE))[1]).all()
        run = detrt.RunOptions(model=detrt.ModelOptions(scaling="0-1"))
        with detrt.Detector(swapped, detrt.DetectOptions(threshold=0, run=run)) as detector:
            assert len(detector(np.zeros((*SIZE, 3), np.uint8))[0].xyxy) == 30


def test_inspect_shows_what_swap_would_do(command, tmp_path):
    original = export_transformers(d_fine(), tmp_path / "model.onnx", SIZE, dynamic=False)
    model = onnx.load(original)
    sampler = [node for node in model.graph.node if node.op_type == "GridSample"][-1]
    next(attribute for attribute in sampler.attribute if attribute.name == "mode").s = b"nearest"
    onnx.save(model, original)
    found = command("inspect", original).json
    assert (found["family"], found["inputs"]["pixel_values"]["shape"]) == ("transformers", [2, 3, 128, 128])
    (layer,) = found["attention"]
    assert (layer["levels"], layer["points"], layer["heads"], layer["form"]) == (
        [[16, 16], [8, 8], [4, 4]],
        [3, 6, 3],
        4,
        "fused",
    )
    assert [left["reason"] for left in found["refused"]] == ["it samples by nearest, not bilinearly"]
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
