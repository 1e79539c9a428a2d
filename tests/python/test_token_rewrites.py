"""The rewrites of the query selection and of attention, each with the reasons for which it leaves a site alone."""

from collections import Counter

import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from detrt.graph.analysis.multiply_adds import node_multiply_adds
from detrt.graph.network import Network
from detrt.graph.passes.lower import lower
from detrt.graph.passes.rewrites.rules import rewrite_graph
from detrt.progress import silent
from written_models import assert_same_results, reasons, rewritten, written_model

TOKENS, WIDTH, CLASSES = 1600, 64, 5
NORM = "normed = LayerNormalization <epsilon = 0.01> (projected, p64, w64_shift)"
SPELLED_NORM = """
    mean = ReduceMean <axes = [-1]> (projected) centred = Sub (projected, mean) two = Constant <value = float {2}> ()
    squares = Pow (centred, two) variance = ReduceMean <axes = [-1]> (squares) tiny = Constant <value = float {1e-5}> ()
    safe = Add (variance, tiny) deviation = Sqrt (safe) unit = Div (centred, deviation) scaled = Mul (unit, p64)
    normed = Add (scaled, w64_shift)"""
MASK = "masked = Mul (tokens, p1x1600x1)"
FILL = "zero = Constant <value = float {0}> () hide = Less (w1x1600x1, zero) masked = Where (hide, zero, tokens)"


def selection(level="Conv (x, w64x64x1x1, w64_level)", mask=MASK, norm=NORM, values="MatMul (tokens, w64x8)", kept=20):
    """This is RT-DETR's selection, from one level to the chosen rows `y`. `z` stands for the values."""
    body = f"""
        level = {level} flat = Reshape (level, i0_64_1600) tokens = Transpose <perm = [0, 2, 1]> (flat) {mask}
        product = MatMul (masked, w64x64) projected = Add (product, w64) {norm}
        logits = MatMul (normed, w64x5) scores = Add (logits, w5) best = ReduceMax <axes = [-1], keepdims = 0> (scores)
        top, chosen = TopK (best, i{kept}) column = Unsqueeze (chosen, i2) rows = Tile (column, i1_1_64)
        y = GatherElements <axis = 1> (normed, rows) z = {values}"""
    return written_model(body, outputs="y z top", x="B,64,40,40")


def columns_for_every_token(network):
    work = (node_multiply_adds(node, network.shapes) for node in network.graph.nodes if node.op == "MatMul")
    return sum(count // (TOKENS * WIDTH) for count in work)


@pytest.mark.parametrize(
    "parts",
    [{}, {"norm": SPELLED_NORM}, {"mask": FILL}, {"mask": "masked = Identity (tokens)"}],
    ids=["as one node", "as separate operators", "with a filling mask", "with no mask"],
)
def test_only_scores_and_values_are_computed_for_every_token(parts):
    network = rewritten(selection(**parts))
    assert (columns_for_every_token(network), network.report.refusals) == (CLASSES + 8, [])


@pytest.mark.parametrize(
    ("reason", "parts"),
    [("straight from convolutions", {"level": "Relu (x)"}), ("not only linear layers", {"values": "Relu (tokens)"})],
)
def test_tokens_that_cannot_be_rotated_are_still_scored_without_their_norm(reason, parts):
    network = rewritten(selection(**parts))
    assert [reason in given for given in reasons(network, "token rotation")] == [True]
    assert "1 norms no longer written for every token" in network.report.rewrites()
    assert columns_for_every_token(network) >= WIDTH + CLASSES


@pytest.mark.parametrize(
    ("reason", "parts"),
    [
        ("a layer norm and another linear layer", {"norm": "normed = Tanh (projected)"}),
        ("needed for other tokens", {"values": "Relu (normed)"}),
        ("would not pay", {"kept": 1500}),
        ("other values", {"norm": SPELLED_NORM.replace("Div (centred,", "Div (projected,"), "level": "Relu (x)"}),
    ],
)
def test_a_near_miss_keeps_its_norm(reason, parts):
    network = rewritten(selection(**parts))
    assert [reason in given for given in reasons(network, "token scores")] == [True]
    assert len(reasons(network, "token rotation")) == 1


def test_an_fp16_file_keeps_its_norm():
    network = Network.from_onnx(convert_float_to_float16(selection(), op_block_list=[]))
    rewrite_graph(network, silent)
    assert ["could overflow" in given for given in reasons(network, "token scores")] == [True]
    assert reasons(network, "token rotation") == ["the tokens are not scored without their norm"]


def attention(keys="MatMul (x, w12x8_k)", key_bias="Add (kp, w8_k)", source="MatMul (x, w12x8)", shape="B,6,12"):
    body = f"""
        r = Relu (x) qp = {source} q = Add (qp, w8) kp = {keys} k = {key_bias}
        qh = Reshape (q, i0_0_2_4) kh = Reshape (k, i0_0_2_4)
        qt = Transpose <perm = [0, 2, 1, 3]> (qh) kt = Transpose <perm = [0, 2, 3, 1]> (kh) qs = Mul (qt, p1)
        product = MatMul (qs, kt) masked = Add (w1_mask, product) p = Softmax (masked)
        v = {source} vh = Reshape (v, i0_0_2_4) vt = Transpose <perm = [0, 2, 1, 3]> (vh)
        y = MatMul (p, vt)"""
    return written_model(body, x=shape)


def test_no_bias_is_added_to_queries_and_keys():
    network = rewritten(attention())
    assert Counter(node.op for node in network.graph.nodes)["Add"] == 1
    (padded,) = (node.outputs[0] for node in network.graph.nodes if node.op == "Pad")
    assert [node.inputs[1].shape for node in padded.outputs] == [(16, 8)] * 3


@pytest.mark.parametrize(
    ("reason", "parts"),
    [
        ("straight from linear layers", {"key_bias": "Tanh (kp)"}),
        ("different tensors", {"keys": "MatMul (r, w12x8_k)"}),
        ("would not pay", {"source": "MatMul (x, w4096x8)", "keys": "MatMul (x, w4096x8_k)", "shape": "B,200,4096"}),
    ],
)
def test_other_attention_keeps_its_biases(reason, parts):
    network = Network.from_onnx(attention(**parts))
    rewrite_graph(network, silent)
    assert [reason in given for given in reasons(network, "query and key biases")] == [True]


@pytest.mark.parametrize(("vector", "opset"), [("w9", 11), ("w9x1", 18)])
def test_a_softmax_times_a_vector_needs_no_matmul(vector, opset):
    network = rewritten(written_model(f"p = Softmax <axis = -1> (x) y = MatMul (p, {vector})", opset, x="B,3,9"))
    assert [node.op for node in network.graph.nodes] == ["Softmax", "Mul", "ReduceSum"]


def test_a_softmax_with_another_reader_keeps_its_matmul():
    network = rewritten(written_model("p = Softmax (x) m = MatMul (p, w9x1) y = Add (m, p)", x="B,3,9"))
    assert ["other nodes read" in given for given in reasons(network, "expected values")] == [True]


def three_layers_and_scores():
    settings = """heads = 2, channels = 4, level_shapes = [3, 4], level_starts = [0], point_levels = [0],
        value_column = 0, plugin_version = "1", plugin_namespace = "" """
    layers = "".join(
        f"""p{n}v = MatMul (x, w6x8_{n}) v{n} = Add (p{n}v, w8_{n})
        a{n} = detrt.MSDeformableSampling <{settings}> (v{n}, locations, weights) """
        for n in "abc"
    )
    body = f"{layers} y = Sum (aa, ab, ac) scores = MatMul (x, w6x3) z = Add (scores, w3)"
    return written_model(body, outputs="y z", x="B,12,6", locations="B,20,2,1,2", weights="B,20,2,1")


def matmul_widths(network):
    return sorted(node.inputs[1].shape[1] for node in network.graph.nodes if node.op == "MatMul")


def test_values_and_scores_are_one_aligned_matmul_for_the_plugin_and_apart_without_it():
    model = three_layers_and_scores()
    network = rewritten(model)
    lower(network, silent, "plugin")
    assert matmul_widths(network) == [32]
    lower(network, silent, "portable")
    assert matmul_widths(network) == [3, 8, 8, 8]
    assert_same_results(model, network)


def test_values_that_are_read_whole_stay_one_matmul():
    network = rewritten(three_layers_and_scores())
    with network.edit() as editor:
        network.graph.outputs.append(editor.add("Relu", network.attention_nodes[0].inputs[:1]))
    lower(network, silent, "portable")
    assert ["only read by column" in given for given in reasons(network, "separate columns")] == [True]
