"""The rewrites: what they save, and the reason that each gives for what it must leave alone."""

import onnx
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16

import detrt
from benchmarks.compiled_kernels import compiled_kernels
from benchmarks.detector import compiled_by_detrt
from detrt.graph.analysis.multiply_adds import multiply_adds
from detrt.graph.compile import ATTENTION_PASSES, optimization_passes, read_network, run_passes
from detrt.graph.network import Network
from detrt.model.attention import MSDeformableAttention
from detrt.model.decoder import inverse_sigmoid
from detrt.parity.graph_runner import graph_function
from models import R18, assert_close, export_module, export_transformers, operators, run_onnx, transformers_model


def compiled(network):
    return run_passes(network, [*ATTENTION_PASSES, *optimization_passes(True, None, [])])


def test_r18_compiles_to_few_kernels_and_little_traffic(tmp_path):
    exported = export_transformers(transformers_model(R18), tmp_path / "r18.onnx", (640, 640), batch=1, dynamic=False)
    swapped = compiled_by_detrt(exported)
    kernels = compiled_kernels(swapped)
    assert len(kernels) <= 145
    assert sum(kernel.moved_bytes for kernel in kernels) <= 350e6
    assert (
        sum(kernel.multiply_adds for kernel in kernels) == multiply_adds(swapped.graph, swapped.shapes).total() < 29e9
    )
    assert {"Log", "ScatterND", "Shape"}.isdisjoint(node.op for node in swapped.graph.nodes)
    assert len({node.inputs[0].name for node in swapped.attention_nodes}) == 1
    assert all(node.inputs[1] is node.inputs[2] for node in swapped.attention_nodes)


def test_no_slim_leaves_the_head_also_when_the_file_is_swapped_again(demo_onnx, tmp_path):
    result = detrt.swap(demo_onnx, tmp_path / "swapped.onnx", detrt.SwapOptions(slim=False))
    assert result.rewrites == detrt.swap(result.output, tmp_path / "again.onnx").rewrites == []
    assert operators(result.output)["MatMul"] == operators(demo_onnx)["MatMul"]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.first, self.second = function, torch.nn.Linear(6, 6), torch.nn.Linear(6, 6)
        self.attention = MSDeformableAttention(6, 2, 1, 2)
        for parameter in self.attention.parameters():
            parameter.data.normal_(std=0.3)

    def forward(self, x):
        return self.function(self, x)


def selected(x, rows):
    return rows.gather(1, x.amax(-1).topk(3, dim=1).indices[..., None].expand(-1, -1, 6))


def attended(m, x, values, axis=-1):
    return (x @ x.transpose(1, 2)).softmax(axis) @ values


def sampled(m, x):
    return m.attention(x, x[:, :, None, :2].sigmoid(), x * 2, [(2, 4)])


def sampled_with_shared_offsets(m, x):
    offsets = []
    with m.attention.sampling_offsets.register_forward_hook(lambda *call: offsets.append(call[-1])):
        return sampled(m, x) + offsets[0][..., :6]


def stacked(m, x):
    return torch.stack([m.first(x), m.second(x)], 1)


EXACT = {
    "matmuls moved": lambda m, x: selected(x, m.second(m.first(x).relu())),
    "unused layers": lambda m, x: stacked(m, x)[:, -1],
    "made clips": lambda m, x: (inverse_sigmoid((x * 9).sigmoid()) + x).sigmoid(),
    "biases joined": lambda m, x: m.second(attended(m, x, m.first(x))).relu(),
    "matmuls merged": sampled,
}
NEAR_MISSES = {
    "rows that mix": ("selected rows", "other values", lambda m, x: selected(x, m.first(x).flip(1))),
    "rows with another reader": (
        "selected rows",
        "has no other reader",
        lambda m, x: selected(x, rows := m.first(x)) + rows.mean(1, keepdim=True),
    ),
    "parts joined along the batch": (
        "unused parts",
        "depends on the batch size",
        lambda m, x: torch.cat([m.first(x), m.second(x)])[1] + x,
    ),
    "parts of every third image": (
        "unused parts",
        "may change with the batch size",
        lambda m, x: torch.cat([x[::3], m.first(x)[::3]])[1] + x,
    ),
    "a pick across the parts": ("unused parts", "another axis", lambda m, x: stacked(m, x)[:, :, 0]),
    "a pick from both parts": ("unused parts", "several of the parts", lambda m, x: stacked(m, x)[:, [1, 0]]),
    "log of a sigmoid": ("inverse sigmoid", "other values", lambda m, x: x.sigmoid().clamp(min=1e-5).log()),
    "an unclamped inverse": ("inverse sigmoid", "not bounded", lambda m, x: ((s := x.sigmoid()) / (1 - s)).log()),
    "a ratio with other data": (
        "inverse sigmoid",
        "more than the sigmoid",
        lambda m, x: (m.first(x).sigmoid() / (x * x + 1)).log(),
    ),
    "weights that do not sum to 1": (
        "value bias",
        "other values",
        lambda m, x: m.second(attended(m, x, m.first(x), axis=1)).relu(),
    ),
    "values without a bias": ("value bias", "with a bias of their own", lambda m, x: m.second(attended(m, x, x))),
    "no output projection": ("value bias", "no linear layer", lambda m, x: attended(m, x, m.first(x)).relu()),
    "values with another reader": (
        "value bias",
        "other nodes read",
        lambda m, x: m.second(attended(m, x, values := m.first(x))) * values,
    ),
    "offsets with another reader": ("merged matmuls", "other nodes than attention", sampled_with_shared_offsets),
}


@torch.no_grad()
def compile_and_compare(function, tmp_path):
    module = Module(function)
    exported = export_module(module, {"x": torch.randn(2, 8, 6)}, tmp_path / "model.onnx", ["y"])
    network = compiled(read_network(exported).network)
    for batch in (1, 5):
        x = torch.randn(batch, 8, 6)
        assert_close(run_onnx(network.to_onnx(), x=x), [module(x)], 3e-3 if function is EXACT["made clips"] else 1e-4)
    return [rewrite for rewrite in network.report.rewrites() if "folded" not in rewrite], network.report.refusals


@pytest.mark.parametrize("words", EXACT)
def test_a_rewrite_applies_where_it_is_exact(words, tmp_path):
    (rewrite,), refusals = compile_and_compare(EXACT[words], tmp_path)
    assert words in rewrite
    assert [refusal for refusal in refusals if refusal.rule != "query and key biases"] == []


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_refused_with_its_reason(name, tmp_path):
    rule, reason, function = NEAR_MISSES[name]
    rewrites, refusals = compile_and_compare(function, tmp_path)
    assert rewrites == []
    assert [reason in refusal.reason for refusal in refusals if refusal.rule == rule] == [True]


def test_an_inverse_sigmoid_becomes_a_clip_in_an_fp16_file_too(tmp_path):
    module, x = Module(EXACT["made clips"]), torch.randn(2, 300, 4)
    model = convert_float_to_float16(onnx.load(export_module(module, {"x": x}, tmp_path / "model.onnx", ["y"])))
    assert "1 inverse sigmoids made clips" in compiled(Network.from_onnx(model)).report.rewrites()


class MaskedAttention(torch.nn.Module):
    def forward(self, x, visible):
        return torch.nn.functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], visible[:, None])


@pytest.mark.parametrize("opset", [17, 18])
def test_a_query_with_no_key_still_gives_zero_once_its_guard_has_moved(opset, tmp_path):
    torch.manual_seed(0)
    inputs = {"x": torch.randn(3, 8, 6), "visible": torch.rand(3, 8, 8) < 0.6}
    inputs["visible"][1, 2] = False
    exported = export_module(MaskedAttention(), inputs, tmp_path / "model.onnx", ["y"], opset=opset)
    network = run_passes(read_network(exported).network, optimization_passes(False, "fp16", []))
    assert (operators(exported)["IsNaN"], operators(network.to_onnx())["IsNaN"]) == (1, 0)
    (result,) = graph_function(network)({name: x.numpy() for name, x in inputs.items()}).values()
    assert_close([result], run_onnx(exported, **inputs), 1e-2)
    assert not result[1, 0, 2].any()


@pytest.mark.parametrize(
    ("reason", "logits", "finish"),
    [
        ("sum of a matmul and a mask", lambda x: x @ x.transpose(1, 2), lambda weights, x: weights @ x),
        ("one number", lambda x: x @ x.transpose(1, 2) + x.sum(), lambda weights, x: weights @ x),
        ("straight into one matmul", lambda x: x @ x.transpose(1, 2) + x[..., :1], lambda weights, x: weights.tanh()),
    ],
)
def test_a_guard_of_another_kind_stays(reason, logits, finish, tmp_path):
    def guarded(_, x):
        weights = logits(x).softmax(-1)
        return finish(torch.where(weights.isnan(), 0, weights), x)

    exported = export_module(Module(guarded), {"x": torch.randn(2, 8, 6)}, tmp_path / "model.onnx", ["y"])
    network = run_passes(read_network(exported).network, optimization_passes(False, "fp16", []))
    assert [reason in refusal.reason for refusal in network.report.refusals] == [True]
