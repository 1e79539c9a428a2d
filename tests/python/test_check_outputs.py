"""Every output is compared: masks, keypoints, lists of any length, padding, and outputs of no known meaning."""

import re
from importlib.util import find_spec

import numpy as np
import pytest

import detrt
from detrt import SwapOptions
from detrt.parity.elements import row_errors
from detrt.parity.outputs import split_like
from faults import wrapped
from other_exports import detect

USUAL = "float[N,50,3] pred_logits, float[N,50,4] pred_boxes"


def constant(name, value, kind="float"):
    values = np.ravel(value).tolist()
    shape = f"[{','.join(map(str, np.shape(value)))}]" if np.ndim(value) else ""
    return f"{name} = Constant <value = {kind}{shape} {{{', '.join(map(str, values))}}}> ()\n"


def in_fp16(path):
    return detrt.swap(path, path.with_suffix(".fp16.onnx"), SwapOptions(precision="fp16", slim=False)).output


MASKS = """
    coarse = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (images)
    half = Constant <value = float {0.5}> ()
    centred = Sub (coarse, half)
    place = Constant <value = int64[3] {0, 1, 2}> ()
    weights = Gather <axis = 2> (pred_boxes, place)
    sound = Einsum <equation = "bqc,bchw->bqhw"> (weights, centred)
"""
KEYPOINTS = """
    picks = Constant <value = int64[2,3] {0, 1, 2, 1, 0, 3}> ()
    points = Gather <axis = 2> (pred_boxes, picks)
    scales = Constant <value = float[3] {640, 640, 1}> ()
    sound = Mul (points, scales)
"""
PROFILE = "sound = ReduceMean <axes = [2], keepdims = 0> (images)\n"
LAYERS = """
    zero = Constant <value = int64[1] {0}> ()
    one = Unsqueeze (pred_boxes, zero)
    mean = ReduceMean <axes = [2]> (one)
    sound = Concat <axis = 0> (mean, mean)
"""
IDENTITY = "extra = Identity (sound)"


def times(factor):
    return constant("factor", factor) + "extra = Mul (sound, factor)"


@pytest.mark.parametrize(
    ("shape", "nodes", "fault"),
    [
        ("N,50,20,20", MASKS, times(-1)),
        ("N,50,20,20", MASKS, "extra = Transpose <perm = [0, 1, 3, 2]> (sound)"),
        (
            "N,50,20,20",
            MASKS,
            constant("order", np.roll(np.arange(50), 1), "int64") + "extra = Gather <axis = 1> (sound, order)",
        ),
        ("N,50,2,3", KEYPOINTS, times([1.05, 1, 1])),
        ("N,50,2,3", KEYPOINTS, times([1, 1, 0.5])),
        ("N,3,160", PROFILE, times(1.02)),
        ("N,3,160", PROFILE, times([1] * 159 + [0.7])),
        ("2,N,1,4", LAYERS, times(1.2)),
    ],
    ids=[
        "masks inverted",
        "masks turned",
        "another query's masks",
        "keypoints",
        "visibility",
        "all",
        "one column",
        "batch second",
    ],
)
def test_a_fault_in_another_output_fails_and_sound_fp16_passes(demo_onnx, sound_checks, tmp_path, shape, nodes, fault):
    outputs = f"{USUAL}, float[{shape}] extra"
    original = wrapped(demo_onnx, tmp_path / "original.onnx", outputs, nodes + IDENTITY)
    sound = sound_checks[nodes] = sound_checks.get(nodes) or detrt.check_parity(original, in_fp16(original))
    assert (sound.verdict, sound.outputs) == ("passed", ["pred_logits", "pred_boxes", "extra"])
    faulty = wrapped(demo_onnx, tmp_path / "faulty.onnx", outputs, nodes + fault)
    result = detrt.check_parity(original, faulty)
    assert result.failures
    assert all("extra" in failure.replace("missing, extra or", "") for failure in result.failures)
    assert re.match("The first tensor .* is (the output )?extra", result.diagnosis)


@pytest.fixture(scope="module")
def sound_checks():
    """Several faults share a model, whose sound FP16 graph is checked only once."""
    return {}


def test_accepting_a_loss_of_boxes_does_not_accept_wrong_masks(demo_onnx, tmp_path):
    outputs = f"{USUAL}, float[N,50,20,20] extra"
    original = wrapped(demo_onnx, tmp_path / "original.onnx", outputs, MASKS + IDENTITY)
    faulty = wrapped(demo_onnx, tmp_path / "faulty.onnx", outputs, MASKS + times(-1))
    assert not detrt.check_parity(original, faulty, detrt.ParityOptions(check=detrt.CheckOptions(max_loss=50))).passed


def test_masks_follow_their_detections_into_another_order(demo_onnx, tmp_path):
    outputs = "float[N,50,3] labels, float[N,50,4] dets, float[N,50,20,20] masks"

    def ordered(name, order):
        pairs = {"labels": "pred_logits", "dets": "pred_boxes", "masks": "sound"}.items()
        gathers = "\n".join(f"{output} = Gather <axis = 1> ({source}, order)" for output, source in pairs)
        return wrapped(demo_onnx, tmp_path / name, outputs, MASKS + constant("order", order, "int64") + gathers)

    plain = detrt.ParityOptions(model=detrt.ModelOptions(mean=(0, 0, 0), std=(1, 1, 1)))
    result = detrt.check_parity(ordered("a.onnx", np.arange(50)), ordered("b.onnx", np.arange(50)[::-1]), plain)
    assert (result.verdict, result.outputs) == ("passed", ["labels", "dets", "masks"])


def test_an_output_that_only_one_side_has_is_not_passed_over(demo_onnx, tmp_path):
    more = wrapped(demo_onnx, tmp_path / "more.onnx", f"{USUAL}, float[N,50,20,20] extra", MASKS + IDENTITY)
    assert "it lacks the original's extra" in detrt.check_parity(more, demo_onnx).failures[0]
    result = detrt.check_parity(demo_onnx, more)
    assert (result.verdict, "nothing to compare with extra" in result.shortfalls[0]) == ("inconclusive", True)


def test_outputs_of_no_known_family_are_compared_element_by_element(demo_onnx, tmp_path):
    original, faulty = (
        wrapped(
            demo_onnx,
            tmp_path / f"{factor}.onnx",
            "float[N,50,4] extra",
            "sound = Identity (pred_boxes)\n" + times(factor),
        )
        for factor in (1, 1.5)
    )
    result = detrt.check_parity(original, detrt.swap(original, tmp_path / "swapped.onnx").output)
    assert (result.verdict, result.outputs, "--outputs" in result.shortfalls[0]) == ("inconclusive", ["extra"], True)
    assert "relative error of extra is" in detrt.check_parity(original, faulty).failures[0]


def with_nms(model, path, least_score):
    nodes = constant("limit", [10], "int64") + constant("overlap", [0.5]) + constant("least", [least_score])
    nodes += constant("columns", [0, 1, 0, 1], "int64") + constant("sides", [2, 3, 2, 3], "int64")
    nodes += constant("halves", [-0.5, -0.5, 0.5, 0.5]) + constant("query", 2, "int64")
    nodes += """
        centre = Gather <axis = 2> (pred_boxes, columns)
        side = Gather <axis = 2> (pred_boxes, sides)
        half = Mul (side, halves)
        corners = Add (centre, half)
        chances = Sigmoid (pred_logits)
        best = ReduceMax <axes = [2], keepdims = 0> (chances)
        classes = ArgMax <axis = 2, keepdims = 0> (chances)
        by_class = Transpose <perm = [0, 2, 1]> (chances)
        kept = NonMaxSuppression (corners, by_class, limit, overlap, least)
        rows = Gather <axis = 1> (kept, query)
        found = Gather <axis = 1> (corners, rows)
        scores = Gather <axis = 1> (best, rows)
        labels = Gather <axis = 1> (classes, rows)
    """
    return wrapped(
        model, path, "int64[1,K] labels, float[1,K,4] found, float[1,K] scores", nodes, "float[1,3,160,160] images"
    )


def test_counts_may_differ_between_images_as_after_nms(command, demo_onnx, tmp_path):
    described = ["--outputs", "labels=labels,boxes=found,scores=scores", "--box-format", "xyxy"]
    original = with_nms(demo_onnx, tmp_path / "original.onnx", 0.3)
    assert command("parity", original, in_fp16(original), *described, "--save", "data.npz").json["verdict"] == "passed"
    for least_score in (0.9, 2):
        result = command("parity", "data.npz", with_nms(demo_onnx, tmp_path / "strict.onnx", least_score))
        assert (result.status, result.json["steps"][0]["missing"] > 3) == (1, True)
    empty = with_nms(demo_onnx, tmp_path / "empty.onnx", 2)
    assert command("parity", empty, in_fp16(empty), *described).json["verdict"] == "inconclusive"
    assert command("parity", empty, original, *described).status == 1
    if find_spec("tensorrt_rtx"):
        result = command("build", original, *described)
        assert (result.status, "none for NonMaxSuppression" in result.json["error"]) == (2, True)


@pytest.mark.parametrize("padding", ["-inf", "-3e38"])
def test_padding_that_both_sides_share_is_no_fault(demo_onnx, tmp_path, padding):
    def padded(name, left):
        nodes = (
            constant("widths", [0, 0, left, 0, 0, 2 - left], "int64") + constant("minus", -1.0) + constant("zero", 0.0)
        )
        nodes += "lowest = Div (minus, zero)\n" if padding == "-inf" else constant("lowest", padding)
        nodes += "logits = Pad (pred_logits, widths, lowest)"
        return wrapped(demo_onnx, tmp_path / name, "float[N,50,5] logits, float[N,50,4] pred_boxes", nodes)

    original = padded("original.onnx", 0)
    assert detrt.check_parity(original, in_fp16(original)).failures == []
    assert not detrt.check_parity(original, padded("shifted.onnx", 1)).passed
    assert len(detect(original, scaling="0-1")[0].xyxy)


COUNT = (
    constant("least", -2.0)
    + """
    above = Greater (pred_logits, least)
    ones = Cast <to = 7> (above)
    axes = Constant <value = int64[2] {1, 2}> ()
    sound = ReduceSum <keepdims = 0> (ones, axes)
    found = NonZero (above)
    indices = Transpose (found)
"""
)


def test_a_count_may_change_in_a_few_images_and_not_in_all(demo_onnx, tmp_path):
    ends = f"{USUAL}, int64[1] extra, int64[K,3] indices"
    original, faulty = (
        wrapped(demo_onnx, tmp_path / name, ends, COUNT + last, "float[1,3,160,160] images")
        for name, last in (("original.onnx", IDENTITY), ("faulty.onnx", "extra = Sub (sound, sound)"))
    )
    assert detrt.check_parity(original, in_fp16(original)).verdict == "passed"
    assert "share of images that differ of extra is 1 (limit" in detrt.check_parity(original, faulty).failures[0]


@pytest.mark.parametrize("batch", [2, 4])
def test_the_batch_axis_of_an_output_is_found_at_a_fixed_batch(demo_onnx, tmp_path, batch):
    ends = f"{USUAL}, float[2,{batch},1,4] extra", f"float[{batch},3,160,160] images"
    original, faulty = (
        wrapped(demo_onnx, tmp_path / f"{factor}.onnx", ends[0], LAYERS + times(factor), ends[1]) for factor in (1, -1)
    )
    assert detrt.check_parity(original, in_fp16(original)).verdict == "passed"
    assert not detrt.check_parity(original, faulty).passed


def test_a_flat_list_of_a_whole_batch_is_cut_by_image():
    recorded = [{"rows": np.full((count, 4), count)} for count in (2, 0, 3)]
    parts = split_like({"rows": np.vstack([recorded[image]["rows"] for image in (2, 1, 0)])}, [2, 1, 0], recorded)
    assert [part["rows"].tolist() for part in parts] == [recorded[image]["rows"].tolist() for image in (2, 1, 0)]


def test_keypoints_are_measured_against_their_own_spread_and_labelled_masks_by_their_labels():
    points = np.array([[[500.0, 400], [510, 420], [490, 410]]])
    assert row_errors(points, points * 1.018) > 0.15
    parts = np.arange(64).reshape(1, 8, 8) % 3
    assert row_errors(parts, np.where(parts, 3 - parts, 0)) == 1
