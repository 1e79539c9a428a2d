"""What INT8 does on a GPU alone: holding the engine to its graph, and timing it against FP16."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import detrt
from benchmarks.scenes import annotated_scenes
from detrt.cli.commands import build as build_command
from detrt.cli.commands import compare as compare_command
from detrt.cli.layout import Layout
from detrt.engine import manifest
from detrt.engine.manifest import Int8Speed
from stand_in import cpu_work

BRIEFLY = detrt.TimingOptions(warm_up=0, duration=1e-9)


@pytest.fixture(scope="module")
def model(engines_on_the_cpu, tmp_path_factory):
    """A detector of two convolutions, each of whose 256 cells gives a box. It builds far sooner than the demo."""
    made = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        cells (float[B, 3, 64, 64] images) => (float[B, 256, 3] pred_logits, float[B, 256, 4] pred_boxes) {
            a = Conv <pads = [1, 1, 1, 1]> (images, first)
            b = Relu (a)
            c = Conv <strides = [4, 4]> (b, second)
            flat = Constant <value = int64[3] {0, 7, 256}> ()
            d = Reshape (c, flat)
            e = Transpose <perm = [0, 2, 1]> (d)
            parts = Constant <value = int64[2] {3, 4}> ()
            pred_logits, f = Split <axis = 2> (e, parts)
            g = Add (f, anchors)
            pred_boxes = Sigmoid (g)
        }
    """)
    rng = np.random.default_rng(0)
    anchors = np.hstack([rng.uniform(-1.5, 1.5, (256, 2)), np.full((256, 2), -2)])
    weights = {"first": rng.normal(0, 0.3, (32, 3, 3, 3)), "second": rng.normal(0, 0.05, (7, 32, 4, 4))}
    for name, values in (weights | {"anchors": anchors}).items():
        made.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(made, path := tmp_path_factory.mktemp("int8") / "cells.onnx")
    return path


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    check = detrt.CheckOptions(
        images=annotated_scenes(tmp_path_factory.mktemp("scenes"), 26).parent, samples=4, max_loss=50
    )
    return {
        "precision": "int8",
        "check": check,
        "timing": BRIEFLY,
        "model": detrt.ModelOptions(scaling="0-1", scores="sigmoid"),
    }


@pytest.fixture(scope="module")
def built(model, settings):
    return detrt.build(model, model.with_name("cells.engine"), detrt.BuildOptions(**settings))


def rebuild(built, output, progress=lambda _step: None, **options):
    chosen = detrt.BuildOptions(check=detrt.CheckOptions(max_loss=50), timing=BRIEFLY, **options)
    return detrt.build(built.swapped_onnx, output, chosen, progress)


def test_a_build_compares_the_engine_with_its_graph_and_says_which_precision_won(built):
    made = manifest.load(built.engine)
    assert (made.precision, made.quantization.share_of_convolutions) == ("int8", 1)
    assert (made.own_graph_check.passed, made.own_graph_check.checked) == (True, "engine")
    assert min(made.int8_speed.int8, made.int8_speed.fp16) > 0
    for times, words in (((1, 2), "INT8 won"), ((2, 1), "FP16 won"), ((None, None), "NOT timed")):
        timed = replace(built, manifest=replace(made, int8_speed=Int8Speed(1, *times, [])))
        assert words in Layout().text(build_command.report(timed))


def test_a_rebuild_keeps_the_scales_and_does_not_calibrate(built, tmp_path):
    steps = []
    again = rebuild(built, tmp_path / "again.engine", steps.append, precision="int8")
    assert again.swapped_onnx.read_bytes() == built.swapped_onnx.read_bytes()
    assert (again.manifest.quantization, again.manifest.own_graph_check.passed) == (built.manifest.quantization, True)
    assert "Calibrating" not in steps


def test_a_rebuild_keeps_the_budget_unless_it_is_given_another(built, tmp_path):
    again = detrt.build(built.swapped_onnx, tmp_path / "again.engine", detrt.BuildOptions(timing=BRIEFLY))
    assert again.manifest.check.loss.limit == 50
    strict = detrt.BuildOptions(check=detrt.CheckOptions(max_loss=0), timing=BRIEFLY)
    with pytest.raises(detrt.ParityError, match=r"\(limit 0\)") as refusal:
        detrt.build(built.swapped_onnx, tmp_path / "strict.engine", strict)
    assert "fp32" not in str(refusal.value)


def test_an_engine_that_differs_from_its_graph_fails_whatever_loss_is_allowed(built, tmp_path, monkeypatch):
    """The stand-in runs the graph that it was given to build, so a wrong scale there is a wrong engine."""
    from detrt.building import target

    def build_wrongly(runtime, model, inputs, batch, engine, *_arguments, **_options):
        engine.write_bytes(b"a wrong engine")
        wrong = onnx.load(model)
        node = next(node for node in wrong.graph.node if node.op_type == "DequantizeLinear")
        scale = next(tensor for tensor in wrong.graph.initializer if tensor.name == node.input[1])
        node.input[1] = "wrong"
        values = onnx.numpy_helper.to_array(scale) * np.float16(1.2)
        wrong.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), "wrong"))
        onnx.save(wrong, cpu_work.graph_of(engine))

    monkeypatch.setattr(target, "build_engine", build_wrongly)
    with pytest.raises(detrt.ParityError, match="the engine disagrees with its own graph"):
        rebuild(built, tmp_path / "wrong.engine")
    assert not list(tmp_path.iterdir())


def test_the_scaling_that_was_calibrated_for_cannot_be_changed(built):
    for path in (built.engine, built.swapped_onnx):
        with pytest.raises(detrt.InputError, match="calibrated for INT8 with another scaling"):
            detrt.Detector(
                path, detrt.DetectOptions(run=detrt.RunOptions(model=detrt.ModelOptions(scaling="imagenet")))
            )


def test_compare_has_an_int8_row(model, settings):
    result = detrt.compare(model, detrt.CompareOptions(**settings))
    timed = {path.name: path.check.precision for path in result.contenders if path.timing and path.check.passed}
    assert timed == {"stock export": "fp16", "detrt portable": "fp16", "detrt INT8": "int8"}
    assert "INT8:    2 of 2 convolutions" in Layout().text(compare_command.report(result))
