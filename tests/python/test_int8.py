"""`--precision int8` as a user meets it."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import detrt
from benchmarks.scenes import annotated_scenes
from detrt.graph.compile import read_network
from detrt.graph.passes.preparation import fix_batch
from detrt.parity import budget, views
from detrt.parity.image_split import LEAST_IMAGES, split_images

INT8 = ("--precision", "int8")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return annotated_scenes(tmp_path_factory.mktemp("scenes"), 30).parent


def test_calibration_sees_no_image_that_the_loss_is_judged_on(scenes, tmp_path):
    shutil.copytree(scenes, tmp_path, dirs_exist_ok=True)
    for file in scenes.glob("*.png"):
        Image.open(file).save(tmp_path / f"{file.stem}.copy.bmp")
    split, files = split_images(detrt.CheckOptions(images=tmp_path), None), sorted(tmp_path.glob("*.[pb]*"))
    calibration, judged, unseen = (
        {file.name.partition(".")[0] for file in part}
        for part in (split.calibration, split.judged, [files[number] for number in split.unseen(files)])
    )
    assert (len(calibration), len(judged)) == (10, 19), "one of the 30 scenes is only noise"
    assert judged <= unseen
    assert not calibration & unseen


def test_too_few_real_images_are_refused(command, demo_onnx, scenes):
    def refusal(*options):
        result = command("swap", demo_onnx, "-o", "out.onnx", *INT8, *options)
        assert (result.status, Path("out.onnx").exists()) == (2, False)
        return result.json["error"]

    assert "needs --images" in refusal()
    (few := Path("few")).mkdir()
    for number in range(LEAST_IMAGES):
        Image.open(scenes / f"{number % 3}.png").resize((200 + number, 200)).save(
            few / f"copy {number}.jpg", quality=95
        )
        Image.new("RGB", (64, 64), (10 * number, 0, 0)).save(few / f"blank {number}.png")
        Image.fromarray(np.random.default_rng(number).integers(256, size=(64, 64), dtype=np.uint8)).save(
            few / f"noise {number}.png"
        )
    assert "has 3 among its 72 files" in refusal("--images", few)


def test_the_options_of_int8_are_refused_without_it(command, demo_onnx):
    result = command("swap", demo_onnx, "-o", "out.onnx", "--max-loss", 1)
    assert (result.status, "are for --precision int8" in result.json["error"]) == (2, True)


def test_int8_needs_the_scaling_and_something_to_find(command, demo_onnx, scenes):
    model = onnx.load(demo_onnx)
    model.graph.node.append(onnx.helper.make_node("Mul", ["pred_logits", "zero"], ["none"]))
    model.graph.node.append(onnx.helper.make_node("Sub", ["none", "nine"], ["logits"]))
    for name, value in (("zero", 0), ("nine", 9)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, np.float32), name))
    model.graph.output[0].name = "logits"
    del model.metadata_props[:]
    onnx.save(model, "blind.onnx")
    for options, cause in (([], "--precision int8 depends on"), (["--scaling", "0-1"], "finds nothing")):
        result = command("swap", "blind.onnx", "-o", "out.onnx", *INT8, "--images", scenes, "--samples", 2, *options)
        assert (result.status, cause in result.json["error"]) == (2, True), result.json


@pytest.mark.skipif(not os.environ.get("DETRT_TRAINED"), reason="needs trained models: set DETRT_TRAINED")
@pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")
def test_a_trained_model_keeps_most_of_its_ap_and_compiles_to_int8(command, monkeypatch):
    """With the ranges at their maxima and nothing won back, Atto loses nine points."""
    from benchmarks.compiled_kernels import build_log

    # These two save time. The first trial has every layer that pays, so the layers' damages are not needed.
    monkeypatch.setattr(budget, "damage_meter", lambda *_: lambda _variant: 1.0)
    monkeypatch.setattr(views, "MAX_VIEWS", 1)
    trained = Path(os.environ["DETRT_TRAINED"])
    images, truth = trained / "coco50/images", trained / "coco50/instances.json"
    options = ["--images", images, "--annotations", truth, "--samples", 16, "--max-loss", 3]
    result = command("swap", trained / "deimv2_hgnetv2_atto_coco.onnx", "-o", "int8.onnx", *INT8, *options)
    chosen = result.json["quantization"]
    assert chosen["share_of_convolutions"] >= 0.8
    assert (chosen["loss"]["annotations"], chosen["loss"]["images"]) == (str(truth), 16)
    assert chosen["loss"]["points"] <= 3
    assert f"INT8:    {len(chosen['layers'])} of" in result.text
    stored = {entry.key: entry.value for entry in onnx.load("int8.onnx").metadata_props}
    assert json.loads(stored["detrt.report"])["quantization"] == chosen

    network = read_network(Path("int8.onnx")).network
    fix_batch(network, 1)
    network.form = "portable"
    kernels = [line for line in build_log(network) if line.startswith("Name: ")]
    reads_int8 = [line for line in kernels if "Int8" in line.partition("Constants: ")[0]]
    assert not [name for name in chosen["layers"] if not any(f"[ONNX Layer: {name}]" in line for line in reads_int8)]
