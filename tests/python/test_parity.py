"""Planted faults fail and sound FP16 passes, under one rule."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import detrt
from detrt import CheckOptions, InputError, ModelOptions, ParityOptions, SwapOptions
from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.detection.scenes import draw_scene
from detrt.detection.signatures import read
from detrt.model.transformers_folder import DEMO, load_folder
from detrt.parity import reference_file
from detrt.parity.reference import Reference
from detrt.parity.sampling import make_samples
from detrt.tensors import TensorSpec
from faults import (
    attention_nodes,
    change_output,
    change_references,
    mix_images,
    rotate_classes,
    swap_levels,
    with_fault,
    with_outputs,
    wrapped,
)
from models import export_module, pictures

PRECISIONS = ("fp32", "fp16")


@pytest.fixture(scope="module", params=["trained", "random"])
def subject(request, trained_files, random_files):
    return trained_files if request.param == "trained" else random_files


@pytest.fixture(scope="module")
def trained_files(tmp_path_factory):
    return files_of("demo", tmp_path_factory.mktemp("parity"))


@pytest.fixture(scope="module")
def random_files(small_folder, tmp_path_factory):
    return files_of(small_folder, tmp_path_factory.mktemp("parity"))


def files_of(model, folder):
    """Write reference data from PyTorch, and a swapped file in each precision."""
    exported = detrt.export(model, folder / "model.onnx").output
    for precision in PRECISIONS:
        detrt.swap(exported, folder / f"{precision}.onnx", SwapOptions(precision=precision))
    assert detrt.check_parity(model, exported, ParityOptions(save=folder / "reference.npz")).passed
    return folder


FAULTS = {
    "half a pixel": lambda g: change_references(
        g, "Add", [0.5 / max(attention_nodes(g)[0].attrs["level_shapes"])] * 2 + [0, 0]
    ),
    "x and y swapped": lambda g: change_references(g, "Gather", [1, 0, 3, 2]),
    "levels swapped": swap_levels,
    "boxes 3% off": lambda g: change_output(g, 1, "Mul", 1.03),
    "box sizes 3% off": lambda g: change_output(g, 1, "Mul", [1, 1, 1.03, 1.03]),
    "classes rotated": rotate_classes,
    "no detections": lambda g: change_output(g, 0, "Min", -3),
    "NaN": lambda g: change_output(g, 1, "Mul", [1, 1, 1, np.nan]),
    "inf": lambda g: change_output(g, 0, "Sub", np.inf),
    "batch baked in": lambda g: change_output(g, 1, "Reshape", [1, *g.outputs[1].shape[1:]]),
    "images mixed": mix_images,
}


@pytest.mark.parametrize(("fault", "precision"), [*((fault, "fp16") for fault in FAULTS), ("box sizes 3% off", "fp32")])
def test_a_planted_fault_fails(trained_files, tmp_path, fault, precision):
    """FP32 has the same rule with tighter limits, so one fault stands for all there."""
    faulty = with_fault(trained_files / f"{precision}.onnx", FAULTS[fault], tmp_path / "faulty.onnx")
    result = detrt.check_parity(trained_files / "reference.npz", faulty)
    assert not result.passed
    assert ("batch is baked" in result.diagnosis) == (fault in ("batch baked in", "images mixed"))


@pytest.mark.parametrize("fault", ["half a pixel", "levels swapped", "box sizes 3% off"])
def test_the_model_with_random_weights_shows_faults_too(random_files, tmp_path, fault):
    faulty = with_fault(random_files / "fp16.onnx", FAULTS[fault], tmp_path / "faulty.onnx")
    assert not detrt.check_parity(random_files / "reference.npz", faulty).passed


def test_sound_fp16_passes_however_few_the_images(subject, tmp_path):
    rng = np.random.default_rng(11)
    for run in range(3):
        for number in range(run + 1):
            draw_scene(rng).image.save(tmp_path / f"{number}.png")
        options = ParityOptions(check=CheckOptions(images=tmp_path, samples=run + 1))
        result = detrt.check_parity(subject / "model.onnx", subject / "fp16.onnx", options)
        assert result.problems() == []
        assert result.inputs == f"{run + 1} images of {tmp_path}, each in 6 views"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_blank_images_pass_though_their_tokens_tie(subject, tmp_path, precision):
    for colour in ("black", "white", "grey"):
        Image.new("RGB", (64, 48), colour).save(tmp_path / f"{colour}.png")
    options = ParityOptions(check=CheckOptions(images=tmp_path))
    assert detrt.check_parity(subject / "model.onnx", subject / f"{precision}.onnx", options).problems() == []


def test_batches_that_run_side_by_side_give_the_same_check(trained_files, monkeypatch):
    checks = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        checks.append(detrt.check_parity(trained_files / "model.onnx", trained_files / "fp16.onnx"))
    assert (checks[0].verdict, checks[0].steps, checks[0].totals) == ("passed", checks[1].steps, checks[1].totals)


class Signed(torch.nn.Module):
    """The demo with another project's outputs."""

    def __init__(self, finish):
        super().__init__()
        self.model, self.finish = load_folder(DEMO, ModelOptions()).model, finish

    def forward(self, images, *sizes):
        return self.finish(*self.model(images).values(), *sizes)


def ranked(logits, boxes):
    scores, index = logits.sigmoid().flatten(1).topk(50)
    return index % 3, boxes.gather(1, (index // 3)[..., None].expand(-1, -1, 4)), scores


def as_upstream(logits, boxes, sizes):
    labels, boxes, scores = ranked(logits, boxes)
    corners = torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    return labels, corners * sizes.repeat(1, 2)[:, None], scores


def as_ultralytics(logits, boxes):
    labels, boxes, scores = ranked(logits, boxes)
    return torch.cat([boxes, scores[..., None], labels[..., None].float()], -1)


@pytest.mark.parametrize(
    ("finish", "outputs", "passes"),
    [
        (as_upstream, ["labels", "boxes", "scores"], True),
        (lambda logits, boxes, sizes: as_upstream(logits, boxes, sizes.flip(1)), ["labels", "boxes", "scores"], False),
        (as_ultralytics, ["output0"], True),
        (lambda logits, boxes: as_ultralytics(logits.roll(1, 2), boxes), ["output0"], False),
        (lambda logits, boxes: (boxes, logits), ["dets", "labels"], True),
    ],
    ids=["upstream", "sizes exchanged", "ultralytics", "labels rotated", "rfdetr"],
)
def test_other_projects_outputs(tmp_path, finish, outputs, passes):
    inputs = {"input": pictures(2, (160, 160))}
    inputs |= {"orig_target_sizes": torch.tensor([[3, 2], [5, 4]])} if "scores" in outputs else {}
    exported = export_module(Signed(finish), inputs, tmp_path / "model.onnx", outputs)
    assert detrt.check_parity("demo", exported, ParityOptions(check=CheckOptions(samples=8))).passed == passes


def test_unknown_outputs_are_described_by_options(command):
    export_module(Signed(lambda *pair: pair), {"x": pictures(2, (160, 160))}, "model.onnx", ["a", "b"])
    refused = command("parity", "demo", "model.onnx")
    assert refused.status == 2
    assert "--outputs logits=NAME,boxes=NAME" in refused.json["error"]
    assert command("parity", "demo", "model.onnx", "--outputs", "logits=b,boxes=a").status == 2
    assert command("parity", "demo", "model.onnx", "--outputs", "logits=a,boxes=b").json["verdict"] == "passed"


def test_a_fixed_batch_whose_images_mix_fails_though_the_original_mixes_them_too(demo_onnx, tmp_path):
    def fix(graph):
        graph.inputs[0].shape[0] = 2

    fixed = with_fault(demo_onnx, fix, tmp_path / "fixed.onnx")
    mixed = with_fault(fixed, mix_images, tmp_path / "mixed.onnx")
    sound, faulty = (detrt.check_parity(x, detrt.swap(x, tmp_path / "swapped.onnx").output) for x in (fixed, mixed))
    assert (sound.verdict, faulty.verdict) == ("passed", "failed")
    assert "its images affect each other" in faulty.diagnosis


AT_BATCH = """
    batch = Shape <end = 1> (pred_logits)
    zero = Constant <value = int64 {0}> ()
    one = Constant <value = int64 {1}> ()
    size = Squeeze (batch)
    places = Range (zero, size, one)
    column = Constant <value = int64[3] {-1, 1, 1}> ()
    place = Reshape (places, column)
    number = Constant <value = int64 {NUMBER}> ()
    is_struck = TEST
    nothing = Constant <value = float {-9}> ()
    logits = Where (is_struck, nothing, pred_logits)
    boxes = Identity (pred_boxes)
"""


@pytest.mark.parametrize(
    ("test", "number", "shapes", "named"),
    [
        ("Greater (place, number)", 4, {"images": (8, 3, 160, 160)}, "of a batch of 8"),
        ("Equal (place, number)", 11, {"images": (12, 3, 160, 160)}, "in place 12 of a batch of 12"),
        ("Equal (batch, number)", 3, {}, "at batch 3"),
        ("Equal (batch, number)", 7, {}, "at batch 7"),
    ],
)
def test_a_fault_at_one_batch_size_or_place_fails(demo_onnx, tmp_path, test, number, shapes, named):
    faulty = with_outputs(
        demo_onnx, tmp_path / "faulty.onnx", AT_BATCH.replace("NUMBER", str(number)).replace("TEST", test)
    )
    for max_loss in (None, 50):
        result = detrt.check_parity(
            demo_onnx, faulty, ParityOptions(shapes=shapes, check=CheckOptions(max_loss=max_loss))
        )
        if max_loss is None or number != 4:  # Where three places of eight fail, the loss itself is what was accepted.
            assert (result.passed, "batch" in result.diagnosis) == (False, True)
    assert [step.batch for step in result.steps] == ([shapes["images"][0]] if shapes else list(range(1, 9)))
    assert named in " ".join(result.failures) or number == 4


def test_queries_in_another_order_pass(subject, tmp_path):
    def reverse(graph):
        for index, output in enumerate(graph.outputs):
            name, output.name = output.name, f"forward {index}"
            order = np.arange(output.shape[1])[::-1].copy()
            (graph.outputs[index],) = graph.layer(
                op="Gather", inputs=[output, order], outputs=[name], attrs={"axis": 1}
            )
            graph.outputs[index].name, graph.outputs[index].dtype = name, output.dtype

    reordered = with_fault(subject / "fp16.onnx", reverse, tmp_path / "reordered.onnx")
    assert detrt.check_parity(subject / "reference.npz", reordered).failures == []


def test_a_model_is_never_its_own_original(command, demo_onnx, demo_swapped):
    shutil.copy(demo_onnx, "copy.onnx")
    refused = command("parity", demo_onnx, "copy.onnx")
    assert (refused.status, "its own original" in refused.json["error"]) == (2, True)
    result = command("parity", demo_swapped, demo_onnx)
    assert (result.status, result.json["verdict"]) == (0, "inconclusive")
    assert "detrt had already changed" in result.text


def test_a_check_that_saw_too_little_says_so_and_what_to_give_it(command, demo_onnx, demo_swapped, tmp_path):
    enough = command("parity", demo_onnx, demo_swapped, "--verbose")
    assert (enough.json["verdict"], enough.json["classes"], enough.json["shortfalls"]) == ("passed", 3, [])
    assert f"It saw {enough.json['detections']} detections of 3 classes" in enough.text
    few = command("parity", demo_onnx, demo_swapped, "--samples", 2)
    assert (few.status, few.json["passed"], few.json["verdict"]) == (0, True, "inconclusive")
    assert "INCONCLUSIVE: no fault was found" in few.text
    assert re.search(r"too few detections to judge: \d+, and it needs 50.* --images DIR", few.text)
    for number in range(20):
        Image.new("RGB", (32, 32), (number * 10, 90, 90)).save(f"{number}.png")
    empty = command("parity", demo_onnx, demo_swapped, "--images", ".")
    assert (empty.json["verdict"], "--images" in empty.text) == ("inconclusive", False)


def test_copies_of_a_picture_count_once(command, demo_onnx, demo_swapped):
    rng = np.random.default_rng(0)
    for number, scene in enumerate([draw_scene(rng) for _ in range(12)] * 2):
        scene.image.save(f"{number}.png")
    result = command("parity", demo_onnx, demo_swapped, "--images", ".")
    assert result.json["verdict"] == "inconclusive"
    assert "too few images to judge: 12 without 12 copies" in " ".join(result.json["shortfalls"])


def test_an_image_with_no_batch_axis_is_refused():
    with pytest.raises(InputError, match="no batch axis"):
        make_samples({"image": TensorSpec("float32", (3, 160, 160))}, Preprocessing(), CheckOptions())


def test_32_images_are_taken_from_all_over_the_folder(tmp_path):
    for number in range(96):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{number:02}.png")
    small, large = ({"images": TensorSpec("float32", (None, 3, side, side))} for side in (32, 640))
    samples = make_samples(large, Preprocessing(), CheckOptions(images=tmp_path))
    assert (samples.files, len(samples)) == (tuple(f"{number:02}.png" for number in range(0, 96, 3)), 32)
    samples = make_samples(small, Preprocessing(), CheckOptions(images=tmp_path))
    assert (len(samples), samples.name(6), samples.name(7)) == (192, "03.png", "a view of 03.png")


SCALED = "factor = Constant <value = float {255}> ()\nwide = Cast <to = 1> (planes)\npixels = Div (wide, factor)"


@pytest.mark.parametrize(
    ("inputs", "before"),
    [
        ("float[N,160,160,3] images", "pixels = Transpose <perm = [0, 3, 1, 2]> (images)"),
        ("uint8[N,160,160,3] images", "planes = Transpose <perm = [0, 3, 1, 2]> (images)\n" + SCALED),
        ("int32[N,3,160,160] images", "planes = Identity (images)\n" + SCALED),
        ("float16[N,3,160,160] images", "pixels = Cast <to = 1> (images)"),
        ("float[N,1,160,160] images", "pixels = Concat <axis = 1> (images, images, images)"),
    ],
    ids=["channels last", "uint8 and channels last", "int32", "float16", "grey"],
)
def test_the_inputs_are_pictures_whatever_their_layout_and_type(demo_onnx, tmp_path, inputs, before):
    outputs = "float[N,50,3] pred_logits, float[N,50,4] pred_boxes"
    model = wrapped(demo_onnx, tmp_path / "model.onnx", outputs, "", inputs, before)
    swapped = detrt.swap(model, tmp_path / "swapped.onnx", SwapOptions(precision="fp16", slim=False)).output
    result = detrt.check_parity(model, swapped)
    assert (result.verdict, result.inputs) == ("passed", "32 generated pictures")
    if "N,1," not in inputs:
        few = ParityOptions(check=CheckOptions(samples=4))
        assert detrt.check_parity(model, demo_onnx, few).problems() == []
        assert detrt.check_parity(demo_onnx, swapped, few).problems() == []
    scene = draw_scene(np.random.default_rng(3))
    assert len(detrt.detect(swapped, scene.image)[0].xyxy) >= 1


def test_a_row_of_two_classes_scores_is_not_taken_for_a_score_and_a_label():
    rows, signature = np.array([[0.5, 0.5, 0.2, 0.2, 0.1, 0.9]]), Signature(rows="output0")
    best = read({"output0": rows}, signature, (1, 1), Conventions()).ranked(1)
    assert (best.labels.tolist(), best.scores.tolist()) == ([1], [[0.9]])


def test_a_wrong_selection_fails_and_is_named(subject, tmp_path):
    def select_the_worst(graph):
        next(node for node in graph.nodes if node.op == "TopK").attrs["largest"] = 0

    faulty = with_fault(subject / "fp16.onnx", select_the_worst, tmp_path / "faulty.onnx")
    assert "from TopK" in detrt.check_parity(subject / "model.onnx", faulty).diagnosis


def test_a_fault_in_some_images_is_not_blamed_on_the_batch(subject, tmp_path):
    stored = reference_file.load(subject / "reference.npz")
    for outputs in (*stored.outputs[:2], *stored.dithered[:2]):
        outputs["pred_boxes"] *= 0.8
    reference_file.save(stored, tmp_path / "reference.npz")
    result = detrt.check_parity(tmp_path / "reference.npz", subject / "fp32.onnx")
    assert (result.passed, "batch" in result.diagnosis) == (False, False)


def test_reference_data_runs_no_code_and_names_a_newer_format(subject, tmp_path):
    stored = dict(np.load(subject / "reference.npz"))
    np.savez(tmp_path / "pickled.npz", **stored, extra=np.array([{}], object))
    with pytest.raises(InputError, match="allow_pickle"):
        reference_file.load(tmp_path / "pickled.npz")
    np.savez(tmp_path / "newer.npz", **stored | {"meta": json.dumps({"format": reference_file.FORMAT + 1})})
    with pytest.raises(InputError, match="newer detrt"):
        reference_file.load(tmp_path / "newer.npz")
    del stored["dithered/3/pred_boxes"]
    np.savez(tmp_path / "damaged.npz", **stored)
    with pytest.raises(InputError, match="is damaged"):
        reference_file.load(tmp_path / "damaged.npz")


@pytest.mark.parametrize("resize", ["stretch", "pad"])
def test_saved_inputs_come_back_exactly_and_as_bytes_where_they_can(tmp_path, resize):
    conventions = Conventions(Preprocessing(resize, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)))
    samples = make_samples({"x": TensorSpec("float32", (None, 3, 16, 16))}, conventions.preprocessing, CheckOptions())
    outputs = [{"y": np.zeros((1, number))} for number in range(len(samples))]
    reference_file.save(Reference("it", True, conventions, samples, 1, outputs, None), tmp_path / "data.npz")
    loaded = reference_file.load(tmp_path / "data.npz")
    assert np.array_equal(loaded.samples.batched["x"], samples.batched["x"])
    assert [image["y"].shape for image in loaded.outputs] == [image["y"].shape for image in outputs]
    assert ("pixels/x" in np.load(tmp_path / "data.npz")) == (resize == "stretch")
