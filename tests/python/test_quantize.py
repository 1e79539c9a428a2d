"""The parts of the quantizer, on a small graph that has each kind of place for a Q/DQ node."""

import numpy as np
import onnx
import onnx.parser
import pytest

from detrt.errors import InputError
from detrt.graph.network import Network
from detrt.graph.passes.quantize.calibration import Activations, calibrate
from detrt.graph.passes.quantize.equalization import align_floors, equalize
from detrt.graph.passes.quantize.layers import Site, find_layers, nodes_by_name, scale_groups
from detrt.graph.passes.quantize.quantization import SAVES_NOTHING, Budget, quantize
from detrt.graph.passes.quantize.quantizers import remove_quantizers
from detrt.graph.passes.quantize.savings import Conversion, Savings, estimate_savings
from detrt.graph.passes.quantize.scales import least_error_scale, on_grid
from detrt.graph.passes.quantize.search import search
from detrt.graph.passes.quantize.weights import round_weights
from detrt.graph.report import MeasuredLoss
from detrt.parity.graph_runner import graph_function
from detrt.progress import silent

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
blocks (float[B, 3, 128, 128] images) => (float[B, 8, 64, 64] features) {
    [stem] s = Conv <pads = [1, 1, 1, 1]> (images, stem_w, stem_b)
    r = Relu (s)
    shift = Constant <value = float {-0.7}> ()
    x = Add (r, shift)
    [depthwise] d = Conv <group = 64, pads = [1, 1, 1, 1]> (x, depthwise_w, depthwise_b)
    [inner] i = Conv <pads = [1, 1, 1, 1]> (d, inner_w, inner_b)
    [sum] a = Add (i, x)
    y = Relu (a)
    c = Concat <axis = 1> (x, y)
    [pool] p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (c)
    [last] l = Conv (p, last_w)
    g = Sigmoid (l)
    features = Mul (l, g)
}
"""
WEIGHTS = {"stem": (64, 3, 3, 3), "depthwise": (64, 1, 3, 3), "inner": (64, 64, 3, 3), "last": (8, 128, 1, 1)}
FEEDS = [{"images": np.random.default_rng(seed).random((1, 3, 128, 128), np.float32)} for seed in range(3)]


@pytest.fixture
def network():
    model, rng = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        uneven = rng.uniform(0.05, 1, (shape[0], 1, 1, 1)) / np.sqrt(np.prod(shape[1:]))
        for part, values in (("w", rng.standard_normal(shape) * uneven), ("b", rng.normal(0, 0.05, shape[0]))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), f"{name}_{part}"))
    return Network.from_onnx(model)


def features(network):
    return graph_function(network)(FEEDS[0])["features"]


def equal_damages(_network, _images):
    return lambda _variant: 1.0


def loss_of(points, limit=0.5):
    return MeasuredLoss(points, 0.0, limit, None, 32, points <= limit, [])


def test_a_layer_takes_in_its_pool_its_residual_and_its_activation(network):
    layers = {layer.name: layer for layer in find_layers(network)}
    assert layers["inner"].sites == (Site("inner", 0, "d"), Site("sum", 1, "x"))
    assert layers["last"].sites == (Site("last", 0, "p"), Site("pool", 0, "c"))
    assert [layer.results[0] for layer in layers.values()] == ["x", "d", "y", "features"]
    assert scale_groups(network.graph, list(layers.values())) == [["images"], ["x", "c"], ["d"], ["p"]]


def test_equalizing_evens_the_ranges_and_keeps_the_results(network):
    expected, layers = features(network), find_layers(network)
    calibration = calibrate(network, layers, FEEDS, silent)
    before = calibration.tensors["d"].peaks.max(0)
    equalize(network, scale_groups(network.graph, layers), calibration)
    scale = np.float32(0.03)
    align_floors(network, dict.fromkeys(calibration.tensors, scale), calibration)
    np.testing.assert_allclose(features(network), expected, atol=1e-5, equal_nan=False)
    again = calibrate(network, layers, FEEDS, silent)
    np.testing.assert_allclose(again.windows["inner"], calibration.windows["inner"], atol=1e-4, equal_nan=False)
    after = again.tensors["d"].peaks.max(0)
    assert np.median(after) / after.max() > 1.5 * np.median(before) / before.max()
    floors = again.tensors["x"].values.min(0) / scale
    assert np.median(np.abs(floors - floors.round())) < 1e-3


def test_the_sample_does_not_grow_with_the_images(network):
    few, many = (calibrate(network, find_layers(network), FEEDS[:1] * count, silent) for count in (2, 8))
    assert few.windows["inner"].shape == many.windows["inner"].shape


def test_a_tensor_that_is_not_finite_is_named(network):
    with pytest.raises(InputError, match="images is NaN or infinite"):
        calibrate(network, find_layers(network), [{"images": FEEDS[0]["images"] * np.nan}], silent)


def test_a_rare_outlier_is_clipped_and_a_flat_range_is_kept():
    rng = np.random.default_rng(0)
    bell, flat = rng.standard_normal((4096, 8), np.float32), rng.uniform(-1, 1, (4096, 8)).astype(np.float32)
    assert 127 * least_error_scale([Activations(bell, np.full((1, 8), 15, np.float32), 10**8)]) < 8
    assert 127 * least_error_scale([Activations(flat, np.ones((1, 8), np.float32), 4096)]) == pytest.approx(1, abs=0.01)


def test_weights_are_rounded_better_than_to_the_nearest_and_leave_no_bias(network):
    conv, rng = nodes_by_name(network.graph)["inner"], np.random.default_rng(0)
    inputs = (rng.standard_normal((2048, 40)) @ rng.standard_normal((40, 576)) + 9).astype(np.float32)
    scale = np.float32(0.01 * 2**5)
    inputs = on_grid(inputs, scale)
    rounded = round_weights(conv, inputs.reshape(-1, 64, 9), scale)
    exact, scales = conv.inputs[1].values.reshape(64, -1), rounded.scales[:, None]
    ours = rounded.weights.reshape(64, -1)
    np.testing.assert_array_equal(on_grid(ours, scales), ours)
    errors = inputs @ (ours - exact).T + rounded.bias - conv.inputs[2].values
    assert errors.std(0).mean() < 0.5 * (inputs @ (on_grid(exact, scales) - exact).T).std(0).mean()
    assert np.abs(errors.mean(0)).max() < 1e-4


def test_the_nodes_are_as_a_strongly_typed_parser_wants_them_and_really_quantize(network):
    expected = features(network)
    quantize(network, silent, Budget(FEEDS, 3, equal_damages, lambda *_: loss_of(0)), FEEDS)
    onnx.checker.check_model(model := network.to_onnx(), full_check=True)
    assert Network.from_onnx(model).report.quantization.layers == list(WEIGHTS)
    for name in WEIGHTS:
        for operand in (0, 1):
            dequantize = nodes_by_name(network.graph)[name].i(operand)
            source, scale, zero = dequantize.i().inputs
            assert (dequantize.op, source.dtype, scale.dtype) == ("DequantizeLinear", np.float16, np.float16)
            assert (scale.values > 0).all()
            assert (zero.dtype, zero.values.any(), scale.shape) == (np.int8, False, WEIGHTS[name][:operand])
    errors = [np.std(features(n) - expected) / expected.std() for n in (network, remove_quantizers(network.copy()))]
    assert 1.5 * errors[1] < errors[0] < 0.03


def test_a_budget_that_nothing_keeps_leaves_fp16(network):
    quantize(
        network, silent, Budget(FEEDS, 3, equal_damages, lambda tried, _: loss_of(tried.precision == "int8")), FEEDS
    )
    report = network.report.quantization
    assert (network.precision, report.layers, report.share_of_convolutions) == ("fp16", [], 0)
    assert [layer.node for layer in report.kept_back if layer.reason != SAVES_NOTHING] == list(WEIGHTS)


def test_a_lone_layer_pays_for_its_conversions(network):
    savings = estimate_savings(network, find_layers(network), batch=1)
    assert savings.layers["depthwise"] > 0 > savings.microseconds(frozenset(["depthwise"]))
    assert savings.microseconds(frozenset(WEIGHTS)) > savings.layers["inner"]


def test_the_best_set_weighs_time_against_damage():
    island = Conversion(8, frozenset("c"), frozenset("b"))
    savings, damages = Savings(1, {"a": 10, "b": 4, "c": 9}, [island]), {"a": 1, "b": 2, "c": 1}
    assert [sorted(savings.best_layers(damages, most)) for most in (0.5, 1, 3, 4)] == [[], ["a"], ["a", "b"], [*"abc"]]
    assert "b" not in savings.best_layers(damages | {"b": np.nan})


@pytest.mark.parametrize("seed", range(8))
def test_the_candidates_hold_the_best_set_for_any_limit(seed):
    rng, names = np.random.default_rng(seed), list("abcdefgh")
    conversions = [
        Conversion(rng.uniform(0, 6), *(frozenset(rng.choice(among, 2).tolist()) for among in (names, [*names, None])))
        for _ in range(10)
    ]
    savings = Savings(1, {name: rng.uniform(0, 3) for name in names}, conversions)
    damages = {name: rng.uniform() for name in names}
    measured = {name: damages[name] for name in savings.candidates()}
    for most in (0.5, 1, 2, 4):
        of_all, of_candidates = (savings.microseconds(savings.best_layers(d, most)) for d in (damages, measured))
        assert of_candidates == pytest.approx(of_all)


@pytest.mark.parametrize("limit", [0.05, 0.5, 0.9, 2])
def test_the_search_keeps_the_budget_and_uses_most_of_it(limit):
    damages = {str(number): 1 / 1000 for number in range(1000)}
    savings = Savings(1, dict.fromkeys(damages, 1.0), [])
    chosen = search(savings, damages, lambda layers: loss_of(np.sqrt(len(layers) / 1000), limit))
    assert 0.6 * min(limit, 1) <= np.sqrt(len(chosen) / 1000) <= limit


@pytest.mark.parametrize("damage", [0.0, 1.0])
def test_the_search_ends_with_nothing_if_the_loss_is_nan(damage):
    assert not search(Savings(1, {"a": 1.0}, []), {"a": damage}, lambda _: loss_of(np.nan))
