"""`--annotations`, `--max-loss`, and quantized files."""

import json
import math
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
from onnxruntime import quantization

import detrt
from benchmarks.scenes import annotated_scenes
from detrt.engine import manifest
from detrt.engine.rebuild import rebuild_command
from detrt.parity.results import Loss, Scoring
from faults import change_output, with_fault, with_outputs
from models import pictures

needs_builder = pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return ["--images", folder, "--annotations", annotated_scenes(folder, 20)]


@pytest.fixture(scope="module")
def lossy(demo_swapped, tmp_path_factory):
    """Its boxes are 3% too large, which costs about five AP points."""
    path = tmp_path_factory.mktemp("lossy") / "lossy.onnx"
    return with_fault(demo_swapped, lambda graph: change_output(graph, 1, "Mul", [1, 1, 1.03, 1.03]), path)


def test_the_true_ap_is_that_of_eval_and_the_estimate_is_near_it(command, demo_onnx, lossy, labelled):
    result, scores = command("parity", demo_onnx, lossy, *labelled), command("eval", demo_onnx, lossy, *labelled)
    loss, expected = result.json["loss"], [100 * model["metrics"]["AP"] for model in scores.json["models"]]
    assert [loss["measured"][name] for name in ("images", "original", "candidate")] == pytest.approx([20, *expected])
    assert 1 / 3 < loss["estimated"] / (expected[0] - expected[1]) < 3
    assert (result.status, result.json["failures"][0].endswith("points (limit 0.5)")) == (1, True)
    assert "--max-loss POINTS" in result.json["diagnosis"]


@pytest.mark.parametrize("annotated", [True, False])
def test_max_loss_accepts_a_known_loss_and_no_more(command, demo_onnx, lossy, labelled, annotated):
    arguments = ["parity", demo_onnx, lossy, *(labelled if annotated else []), "--max-loss"]
    accepted, refused = command(*arguments, 12), command(*arguments, 1)
    assert (accepted.status, accepted.json["loss"]["max_loss"], "Accepted: " in accepted.text) == (0, 12, True)
    assert (refused.status, "(limit 1)" in refused.json["failures"][0]) == (1, True)
    assert "--max-loss" not in refused.json["diagnosis"]


def test_a_loss_that_was_measured_at_one_batch_size_accepts_no_fault_at_others(command, demo_onnx, labelled):
    after = """
        batch = Shape <end = 1> (pred_logits)
        two = Constant <value = int64 {2}> ()
        one_or_two = Min (batch, two)
        divisor = Cast <to = 1> (one_or_two)
        boxes = Div (pred_boxes, divisor)
        logits = Identity (pred_logits)
    """
    faulty = with_outputs(demo_onnx, Path("faulty.onnx"), after)
    result = command("parity", demo_onnx, faulty, *labelled, "--samples", 5, "--max-loss", 1)
    assert (result.status, result.json["loss"]["measured"]["original"]) == (
        1,
        result.json["loss"]["measured"]["candidate"],
    )


@pytest.mark.parametrize(
    ("estimate", "true_loss", "error", "points"),
    [
        pytest.param(0.92, -0.04, 0.6, 0.92, id="few images hide the loss"),
        pytest.param(0.92, -0.04, None, 0.92, id="too few for a standard error"),
        pytest.param(0.92, 0.2, 0.1, 0.2, id="many images overrule the estimate"),
        pytest.param(0.1, 0.8, 0.6, 0.8, id="a larger true loss always counts"),
        pytest.param(0.1, math.nan, 0.1, math.nan, id="NaN"),
    ],
)
def test_a_true_loss_overrules_a_larger_estimate_only_if_it_is_sure(estimate, true_loss, error, points):
    loss = Loss(estimate, Scoring("truth.json", 32, 30, 30 - true_loss, error), 0.5, 0.5, ["some boxes"])
    assert loss.points == pytest.approx(points, nan_ok=True)
    assert loss.limit_without_annotations == (0.5 if estimate < 0.5 else 1.5)


def test_a_lucky_true_ap_does_not_pass_a_lossy_model(command, demo_onnx, lossy, labelled, tmp_path):
    """The annotations are made to favour the faulty boxes in some images, as those of a few photographs may."""
    truth = json.loads(Path(labelled[3]).read_text())
    for annotation in truth["annotations"]:
        if annotation["image_id"] % 2:
            x, y, width, height = annotation["bbox"]
            annotation["bbox"] = [x - 0.025 * width, y - 0.025 * height, 1.05 * width, 1.05 * height]
    (lucky := tmp_path / "lucky.json").write_text(json.dumps(truth))
    result = command("parity", demo_onnx, lossy, *labelled[:3], lucky, "--max-loss", 1)
    measured = result.json["loss"]["measured"]
    assert measured["original"] - measured["candidate"] < 1 < measured["standard_error"]
    assert (result.status, "too few to overrule the estimate" in result.json["diagnosis"]) == (1, True)


def test_max_loss_tightens_the_gate(command, demo_onnx):
    half = detrt.swap(demo_onnx, "half.onnx", detrt.SwapOptions(precision="fp16")).output
    with_fault(half, lambda graph: change_output(graph, 1, "Mul", [1, 1, 1.005, 1.005]), Path("near.onnx"))
    assert command("parity", demo_onnx, "near.onnx").status == 0
    result = command("parity", demo_onnx, "near.onnx", "--max-loss", 0.05)
    assert (result.status, len(result.json["failures"]), "batch" in result.json["diagnosis"]) == (1, 1, False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--annotations", "truth.json"], "--annotations needs --images"),
        (["--images", ".", "--annotations", "truth.json"], "truth.json"),
        (["--max-loss", -1], "max_loss cannot be"),
        (["--max-loss", "nan"], "max_loss cannot be"),
    ],
)
def test_bad_options_are_refused(command, demo_onnx, demo_swapped, arguments, words):
    result = command("parity", demo_onnx, demo_swapped, *arguments)
    assert (result.status, words in result.json["error"]) == (2, True)


@needs_builder
def test_the_manifest_records_both_and_the_kept_files_build_again(command, demo_onnx, labelled):
    assert command("build", demo_onnx, "-o", "a.engine", *labelled, "--samples", 16, "--max-loss", 0.4).status == 0
    made = manifest.load(Path("a.engine"))
    loss = made.check.loss
    assert (loss.max_loss, loss.limit, loss.measured.annotations, loss.measured.images) == (
        0.4,
        0.4,
        str(labelled[3]),
        16,
    )
    again = command(*shlex.split(rebuild_command(Path("a.engine"), made, made.batch))[1:])
    assert (again.status, again.json["manifest"]["check"]["loss"]["limit"]) == (0, 0.4)


class Pictures(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"images": pictures(8, (160, 160)).numpy()}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture(scope="module")
def quantized(demo_onnx, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "int8.onnx"
    settings = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": ["Conv"]}
    quantization.quantize_static(
        demo_onnx, path, Pictures(), op_types_to_quantize=["Conv"], per_channel=True, extra_options=settings
    )
    return path


def test_a_quantized_file_is_judged_by_its_loss(command, demo_onnx, quantized):
    assert detrt.inspect(quantized).precision == detrt.swap(quantized, "swapped.onnx").precision == "int8"
    result = command("parity", demo_onnx, quantized)
    loss = result.json["loss"]
    assert (result.json["precision"], loss["limit"], "the INT8 graph" in result.text) == ("int8", 0.5, True)
    assert result.json["passed"] == (loss["estimated"] <= 0.5)
    assert command("parity", demo_onnx, quantized, "--max-loss", loss["estimated"] + 0.01).status == 0
    assert command("parity", demo_onnx, quantized, "--max-loss", loss["estimated"] / 2).status == 1
    faulty = with_fault(quantized, lambda graph: change_output(graph, 1, "Mul", 1.05), Path("faulty.onnx"))
    assert command("parity", quantized, faulty).status == 1


@needs_builder
def test_a_quantized_file_builds_as_int8(command, quantized):
    result = command("build", quantized, "-o", "a.engine")
    made = result.json["manifest"]
    assert [made["precision"], made["float_precision"], made["check"]["precision"]] == ["int8", "fp16", "int8"]
    assert "a.engine: INT8" in result.text
