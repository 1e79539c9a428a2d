"""The nodes that TAO, mmcv and mmdeploy export for their own plugins become detrt's, or standard ones."""

from importlib.util import find_spec

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch.nn import functional

import detrt
from detrt import InputError
from detrt.cli import reports
from detrt.detection.scenes import draw_scene
from detrt.graph.compile import read_network
from detrt.graph.passes.preparation import fix_sizes
from faults import swap_levels, with_fault
from models import assert_close, operators, pictures, run_onnx
from plugin_models import MMCV, NVIDIA, Detector, attend_by_corners, export

IN_STANDARD_OPERATORS = "with standard operators for its MultiscaleDeformableAttnPlugin_TRT nodes"


def translated(path, shapes=None):
    network = read_network(path).network
    fix_sizes(network, shapes or {})
    model = network.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert {entry.domain for entry in model.opset_import} == {""}
    return model


@pytest.mark.parametrize(
    ("operator", "opset", "integers", "free"),
    [
        (NVIDIA, 12, torch.int64, ()),
        (NVIDIA, 17, torch.int32, (0,)),
        (MMCV, 11, torch.int64, (0, 2, 3)),
        (MMCV, 20, torch.int32, (0,)),
    ],
)
def test_attention_nodes_become_fused_nodes_that_agree_with_pytorch(tmp_path, operator, opset, integers, free):
    model = Detector(operator, integers)
    path = export(model, tmp_path / "model.onnx", opset, free)
    size = (80, 32) if 2 in free else (48, 64)
    shapes, images = {"images": (1, 3, *size)}, pictures(3 if free else 1, size)
    result = detrt.swap(path, tmp_path / "swapped.onnx", detrt.SwapOptions(shapes=shapes))
    counts = operators(result.output)
    assert (counts["MSDeformableAttention"], counts["GridSample"]) == (2, 0)
    (entry,) = result.translations
    assert (entry.operator, entry.nodes, entry.opset) == (operator.partition("::")[2], 2, max(opset, 16))
    with torch.no_grad():
        expected = model(images)
    assert_close(run_onnx(translated(path, shapes), images=images), expected)
    assert_close(run_onnx(result.output, images=images), expected)


def test_an_fp16_export_stays_fp16(tmp_path):
    path = export(Detector(NVIDIA).half(), tmp_path / "model.onnx")
    result, images = detrt.swap(path, tmp_path / "swapped.onnx"), pictures(2, (48, 64))
    assert (result.precision, operators(result.output)["MSDeformableAttention"]) == ("fp16", 2)
    with torch.no_grad():
        assert_close(run_onnx(result.output, images=images.half()), Detector(NVIDIA)(images), 0.05)


@pytest.fixture(scope="module")
def tao_file(tmp_path_factory):
    return export(Detector(NVIDIA), tmp_path_factory.mktemp("tao") / "tao.onnx", 13)


def test_inspect_names_each_layer_by_its_node_and_says_what_was_translated(tao_file):
    found = detrt.inspect(tao_file)
    names = [node.name for node in onnx.load(tao_file).graph.node if node.domain == "nvidia"]
    layers = [(layer.node, layer.form, layer.levels) for layer in found.attention]
    assert layers == [(name, "fused", ((6, 8), (3, 4))) for name in names]
    (line,) = (field.text for field in reports.translated(found.translations))
    assert "2 MultiscaleDeformableAttnPlugin_TRT nodes, from opset 13 to 16" in line
    assert "against the operator's definition in standard ONNX operators" in line


def test_parity_says_what_it_checked_against_and_fails_a_planted_fault(command, tao_file, tmp_path):
    swapped = detrt.swap(tao_file, "swapped.onnx").output
    options = "--samples", 8, "--shapes", "images:2x3x48x64"
    sound = command("parity", tao_file, swapped, *options)
    assert (sound.status, IN_STANDARD_OPERATORS in sound.json["against"]) == (0, True)
    faulty = with_fault(swapped, swap_levels, tmp_path / "faulty.onnx")
    assert command("parity", tao_file, faulty, *options).status == 1


@pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")
def test_build_checks_against_the_standard_operators(command, tao_file):
    result = command("build", tao_file, "--precision", "fp32", "--samples", 8)
    assert (result.status, result.json["manifest"]["attention_nodes"]) == (0, 2)
    assert IN_STANDARD_OPERATORS in result.json["manifest"]["check"]["against"]


def test_detect_runs_the_file_as_it_is(command, tao_file):
    draw_scene(np.random.default_rng(0)).image.save("scene.png")
    swapped = detrt.swap(tao_file, "swapped.onnx").output
    original, ours = (
        command("detect", path, "scene.png", "--scaling", "0-1", "--scores", "sigmoid").json[0]
        for path in (tao_file, swapped)
    )
    assert len(original["xyxy"]) > 0
    assert_close([np.array(ours["xyxy"])], [np.array(original["xyxy"])], 0.05)


def save(path, signature, nodes, opset=11):
    header = f'<ir_version: 7, opset_import: ["" : {opset}, "mmdeploy" : 1]>'
    onnx.save(onnx.parser.parse_model(f"{header} graph {signature} {{ {nodes} }}"), path)
    return path


SAMPLER = "(float[B, 2, 5, 7] maps, float[B, 4, 3, 2] grid) => (float[B, 2, 4, 3] y)"


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize(("mode", "padding", "corners"), [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (2, 2, 1)])
def test_mmdeploys_sampler_samples_as_pytorch_does(tmp_path, opset, mode, padding, corners):
    attributes = f"interpolation_mode = {mode}, padding_mode = {padding}, align_corners = {corners}"
    path = save(tmp_path / "a.onnx", SAMPLER, f"y = mmdeploy.grid_sampler <{attributes}> (maps, grid)", opset)
    torch.manual_seed(0)
    maps, grid = torch.randn(2, 2, 5, 7), torch.rand(2, 4, 3, 2) * 2.6 - 1.3
    expected = torch.grid_sampler(maps, grid, mode, padding, bool(corners))
    assert_close(run_onnx(translated(path), maps=maps, grid=grid), [expected])


@pytest.mark.parametrize(("mode", "reasons"), [(0, []), (1, ["it samples by nearest, not bilinearly"])])
def test_attention_on_mmdeploys_sampler_is_swapped_if_it_is_bilinear(tmp_path, mode, reasons):
    signature = "(float[B, 2, 5, 7] maps, float[B, 4, 3, 2] grid, float[B, 1, 4, 3] weights) => (float[B, 2, 4] y)"
    nodes = f"""
        samples = mmdeploy.grid_sampler <interpolation_mode = {mode}, padding_mode = 0, align_corners = 0> (maps, grid)
        weighted = Mul (samples, weights)
        y = ReduceSum <axes = [3], keepdims = 0> (weighted)"""
    found = detrt.inspect(save(tmp_path / "a.onnx", signature, nodes))
    assert ([layer.reason for layer in found.refused], len(found.attention)) == (reasons, 1 - len(reasons))


def test_mmdeploys_instance_normalization_becomes_the_standard_one(tmp_path):
    nodes = """scale = Constant <value = float[2] {2, 3}> () \n shift = Constant <value = float[2] {-1, 1}> ()
        y = mmdeploy.TRTInstanceNormalization <epsilon = 0.5> (x, scale, shift)"""
    path, x = save(tmp_path / "a.onnx", "(float[B, 2, 9] x) => (float[B, 2, 9] y)", nodes), torch.randn(2, 2, 9)
    expected = functional.instance_norm(x, weight=torch.tensor([2.0, 3]), bias=torch.tensor([-1.0, 1]), eps=0.5)
    assert_close(run_onnx(translated(path), x=x), [expected])


def save_attention(path, shapes="int32[2, 2] {2, 3, 4, 2}", starts="int32[2] {9, 0}", inputs="", node=None, more=""):
    """Save one of NVIDIA's nodes in the standard domain, where onnx-graphsurgeon's users put it."""
    signature = f"""(float[B, 15, 2, 3] value, float[B, 5, 2, 2, 4, 2] locations, float[B, 5, 2, 2, 4] weights{inputs})
        => (float[B, 5, 2, 3] y)"""
    nodes = f"""shapes = Constant <value = {shapes}> () \n starts = Constant <value = {starts}> () \n {more}
        y = MultiscaleDeformableAttnPlugin_TRT ({node or "value, shapes, starts, locations, weights"})"""
    return save(path, signature, nodes)


def test_levels_are_read_where_their_starts_say(tmp_path):
    torch.manual_seed(0)
    feeds = {"value": torch.randn(3, 15, 2, 3), "locations": torch.rand(3, 5, 2, 2, 4, 2) * 1.4 - 0.2}
    feeds["weights"] = torch.randn(3, 5, 2, 2, 4)
    value, *points = feeds.values()
    expected = attend_by_corners(value, torch.tensor([[2, 3], [4, 2]]), torch.tensor([9, 0]), *points)
    swapped = detrt.swap(save_attention(tmp_path / "a.onnx"), tmp_path / "swapped.onnx").output
    assert operators(swapped)["MSDeformableSampling"] == 1
    assert_close(run_onnx(swapped, **feeds), [expected])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"node": "value, shapes, locations, weights"}, "must have 5 inputs and one output"),
        ({"starts": "float[2] {9, 0}"}, "second and third inputs must be integers"),
        ({"starts": "int32[3] {9, 0, 0}"}, "must have BxSxHxD, Lx2, L"),
        ({"starts": "int32[2] {10, 0}"}, "level of 2x3 from token 10 does not fit in its 15 tokens"),
        ({"inputs": ", int32[2] given", "node": "value, shapes, given, locations, weights"}, "depend on the values"),
        (
            {"more": "other = mmdeploy.Newer (value)", "node": "other, shapes, starts, locations, weights"},
            r"no definition \(mmdeploy::Newer\)",
        ),
    ],
)
def test_an_attention_node_that_cannot_be_understood_is_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        detrt.inspect(save_attention(tmp_path / "a.onnx", **changes))


def test_a_sampler_of_an_unknown_mode_is_refused(command, tmp_path):
    nodes = "y = mmdeploy.grid_sampler <interpolation_mode = 3, padding_mode = 0, align_corners = 0> (maps, grid)"
    result = command("inspect", save(tmp_path / "a.onnx", SAMPLER, nodes))
    assert (result.status, "its interpolation_mode is 3" in result.text) == (2, True)


def test_a_sequence_output_is_not_called_damaged(tmp_path):
    path = save(tmp_path / "a.onnx", "(float[B, 4] x) => (seq(float[1, 4]) rows)", "rows = SplitToSequence (x)")
    with pytest.raises(InputError, match="'rows' is of ONNX's sequence type") as refusal:
        detrt.inspect(path)
    assert "damaged" not in str(refusal.value).removeprefix(str(path))
