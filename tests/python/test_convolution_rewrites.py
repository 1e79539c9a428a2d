"""The rewrites of convolutions: each gives the same results, and each near miss is left alone with its reason."""

from collections import Counter

import pytest

from written_models import reasons, rewritten, written_model

WIDE = "Conv <pads = [1, 1, 1, 1]> (x, w4x4x3x3, w4)"
NARROW = "Conv (x, w4x4x1x1)"
SHAPE = "B,4,21,18"


def norm(source, suffix):
    return f"BatchNormalization <epsilon = 0.01> ({source}, w4_g{suffix}, w4_b{suffix}, w4_m{suffix}, p4_{suffix})"


def quantized(weight):
    step = "step = Constant <value = float {0.01}> ()"
    return f"{step} q = QuantizeLinear ({weight}, step) dq = DequantizeLinear (q, step)"


def computing_nodes(network):
    return Counter(node.op for node in network.graph.nodes if node.op != "Identity")


EXACT = {
    "a batch norm": (f"a = {WIDE} y = {norm('a', 1)}", {"Conv": 1}),
    "a frozen batch norm": (
        f"a = {WIDE} b = Sub (a, w4x1x1) c = Div (b, p1x4x1x1) d = Mul (w1, c) y = Add (d, w1x4x1x1)",
        {"Conv": 1},
    ),
    "a kernel larger than the usual test map": (
        "a = Conv <strides = [16, 16]> (x, w4x4x16x16) y = Mul (a, w4x1x1)",
        {"Conv": 1},
    ),
    "RepVGG's three branches with their norms": (
        f"""a = {WIDE} b = {NARROW} an = {norm("a", 1)} bn = {norm("b", 2)} xn = {norm("x", 3)}
        s = Add (bn, an) y = Add (xn, s)""",
        {"Conv": 1},
    ),
    "an identity branch without a norm": (f"a = {WIDE} b = {NARROW} y = Sum (x, a, b)", {"Conv": 1}),
    "branches with a stride": (
        """a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w6x4x3x3) b = Conv <strides = [2, 2]> (x, w6x4x1x1)
        y = Add (a, b)""",
        {"Conv": 1},
    ),
    "grouped and dilated branches": (
        """a = Conv <pads = [2, 2, 2, 2], dilations = [2, 2], group = 2> (x, w4x2x3x3)
        b = Conv <pads = [0, 2, 0, 2], dilations = [1, 2], group = 2> (x, w4x2x1x3) s = Add (a, b) y = Add (s, x)""",
        {"Conv": 1},
    ),
    "branches beside another term": (
        f"a = {WIDE} b = {NARROW} r = Relu (x) s = Add (a, r) y = Add (s, b)",
        {"Conv": 1, "Relu": 1, "Add": 1},
    ),
    "a projection": (f"a = {WIDE} y = Conv (a, w6x4x1x1, w6)", {"Conv": 1}),
    "a pooling": (
        """a = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], count_include_pad = 1> (x)
        y = Conv (a, w6x4x1x1, w6)""",
        {"Conv": 1},
    ),
    "two projections into one concatenation": (
        """r = Relu (x) a = Conv (x, w6x4x1x1, w6) b = Conv (r, w5x4x1x1, w5) c = Concat <axis = 1> (a, r, b)
        d = Conv (c, w3x15x1x1, w3) e = Conv (c, w3x15x1x1_b) y = Mul (d, e)""",
        {"Conv": 2, "Relu": 1, "Concat": 1, "Mul": 1},
    ),
    "a split": (
        f"a = {WIDE} s = Sigmoid (a) m = Mul (a, s) b, c = Split <axis = 1> (m, i1_3) y = Mul (b, c)",
        {"Conv": 2, "Sigmoid": 2, "Mul": 3},
    ),
    "slices": (
        f"a = {WIDE} b = Slice (a, i2, i9, i1) c = Slice (a, i0, i2, i1) y = Mul (b, c)",
        {"Conv": 2, "Mul": 1},
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_convolutions_are_rewritten_exactly(name):
    body, expected = EXACT[name]
    network = rewritten(written_model(body, x=SHAPE))
    assert (computing_nodes(network), network.report.refusals) == (expected, [])


JOINED = "a = Conv (x, w6x4x1x1) c = Concat <axis = 1> (a, x)"
HALVES = "b, c = Split <axis = 1> (a, i2_2)"
NEAR_MISSES = [
    ("channel scales", "needed unscaled", f"a = {WIDE} b = {norm('a', 1)} y = Mul (a, b)"),
    ("branches", "quantized", f"{quantized('w4x4x1x1')} a = {WIDE} b = Conv (x, dq) y = Add (a, b)"),
    ("branches", "other nodes read", f"a = {WIDE} b = {NARROW} s = Add (a, b) y = Mul (s, b)"),
    ("branches", "different shapes", f"a = {WIDE} b = Conv (x, w1x4x1x1) y = Add (a, b)"),
    ("branches", "strides or groups", f"a = {WIDE} b = Conv <group = 4> (x, w4x1x1x1) y = Add (a, b)"),
    (
        "branches",
        "covers all the others",
        "a = Conv <pads = [1, 0, 1, 0]> (x, w4x4x3x1) b = Conv <pads = [0, 1, 0, 1]> (x, w4x4x1x3) y = Add (a, b)",
    ),
    ("chained convolutions", "not only plain 1x1", f"a = {WIDE} b = Conv (a, w4x4x1x1) y = Mul (a, b)"),
    ("chained convolutions", "grouped", "a = Conv <group = 4> (x, w4x1x3x3) y = Conv (a, w4x4x1x1)"),
    ("chained convolutions", "quantized", f"{quantized('w4x4x3x3')} a = Conv (x, dq) y = Conv (a, w4x4x1x1)"),
    (
        "chained convolutions",
        "fewer pixels at the edge",
        "a = AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x) y = Conv (a, w4x4x1x1)",
    ),
    (
        "chained convolutions",
        "fewer pixels at the edge",
        "a = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x) y = Conv (a, w4x4x1x1)",
    ),
    (
        "chained convolutions",
        "would not pay",
        "t = Tile (x, i1_64_1_1) a = Conv (t, w2x256x5x5) y = Conv (a, w256x2x1x1)",
    ),
    ("joined projections", "other nodes read", f"{JOINED} b = Conv (c, w6x10x1x1) y = Mul (a, b)"),
    ("joined projections", "not only plain 1x1", f"{JOINED} y = Conv (c, w6x10x3x3)"),
    (
        "joined projections",
        "would not pay",
        "t = Tile (x, i1_256_1_1) a = Conv (t, w2x1024x1x1) c = Concat <axis = 1> (a, x) y = Conv (c, w1024x6x1x1)",
    ),
    ("split convolutions", "grouped", f"a = Conv <group = 2> (x, w4x2x1x1) {HALVES} y = Mul (b, c)"),
    ("split convolutions", "needed whole", f"a = {WIDE} {HALVES} d = Concat <axis = 1> (c, b) y = Mul (a, d)"),
    ("split convolutions", "ranges of channels", f"a = {WIDE} b, c = Split <axis = 3> (a, i9_9) y = Mul (b, c)"),
    ("split convolutions", "ranges of channels", f"a = {WIDE} b = Slice (a, i0, i3, i0) y = Relu (b)"),
    (
        "split convolutions",
        "would not pay",
        f"t = Tile (x, i1_512_2_2) a = Conv (t, w4x2048x1x1) {HALVES} y = Mul (b, c)",
    ),
]


@pytest.mark.parametrize(("rule", "reason", "body"), NEAR_MISSES, ids=[f"{a}: {b}" for a, b, _ in NEAR_MISSES])
def test_a_near_miss_keeps_its_convolutions(rule, reason, body):
    network = rewritten(written_model(body, x=SHAPE))
    assert [reason in given for given in reasons(network, rule)] == [True]
    assert computing_nodes(network)["Conv"] == body.count("= Conv")


def test_a_scale_that_differs_by_column_is_not_taken_for_one_by_channel():
    network = rewritten(written_model(f"a = {WIDE} y = Mul (a, w4_columns)", x="B,4,4,4"))
    assert computing_nodes(network) == {"Conv": 1, "Mul": 1}
