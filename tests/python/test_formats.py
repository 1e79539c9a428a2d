"""What users stored with a release still opens. The samples in tests/formats are never made again."""

import json
import shutil
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import detrt
from conftest import ROOT
from detrt import InputError
from detrt.conventions import Conventions, Frames, Preprocessing, Signature
from detrt.engine import manifest
from detrt.graph.compile import read_network
from detrt.parity import reference_file
from detrt.sources.conventions import with_options
from faults import change_output, with_fault

SAMPLES, SAMPLES_2 = ROOT / "tests/formats/1", ROOT / "tests/formats/2"
GRAPH, DATA = SAMPLES / "tiny.engine.swapped.onnx", SAMPLES / "tiny.engine.reference.npz"


def assert_holds(written, stored):
    """What is written again has every field that was stored, with its value. It may have optional ones too."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_holds(written[name], value)
    else:
        assert written == stored


def test_the_swapped_file_opens():
    found = detrt.inspect(GRAPH)
    assert [(layer.form, layer.levels, layer.points) for layer in found.attention] == [
        ("fused", ((4, 4), (2, 2)), [3, 1]),
        ("plain", ((4, 4), (2, 2)), [3, 1]),
    ]
    assert read_network(GRAPH).network.conventions.class_names == ("a", "b", "c", "d")


def test_the_reference_data_opens():
    stored, raw = reference_file.load(DATA), np.load(DATA)
    assert np.array_equal(stored.samples.batched["images"], raw["batched/images"])
    for name in ("logits", "pred_boxes"):
        assert np.array_equal(np.vstack([image[name] for image in stored.outputs]), raw[f"outputs/{name}"])


def test_the_reference_data_still_fails_a_fault(tmp_path):
    faulty = with_fault(GRAPH, lambda graph: change_output(graph, 1, "Mul", 1.2), tmp_path / "faulty.onnx")
    assert not detrt.check_parity(DATA, faulty).passed


def test_stored_nodes_mean_what_they_meant(tmp_path):
    model = onnx.load(GRAPH)
    del model.functions[:]
    onnx.save(model, tmp_path / "with today's body.onnx")
    for graph in (GRAPH, tmp_path / "with today's body.onnx"):
        assert detrt.check_parity(DATA, graph).problems() == []


def test_a_stored_graph_is_given_todays_portable_body_when_it_is_swapped_again(tmp_path):
    def tensor_constants(path):
        nodes = (node for function in onnx.load(path).functions for node in function.node)
        return sum(attribute.name == "value" for node in nodes for attribute in node.attribute)

    again = detrt.swap(GRAPH, tmp_path / "again.onnx").output
    assert (tensor_constants(GRAPH) > 0, tensor_constants(again)) == (True, 0)
    assert detrt.check_parity(DATA, again).problems() == []


@pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")
def test_building_the_stored_graph_again_keeps_what_its_manifest_said(tmp_path):
    engine = shutil.copytree(SAMPLES, tmp_path / "copy") / "tiny.engine"
    earlier, rebuilt = manifest.load(engine), detrt.build(manifest.kept_files(engine)[0], engine).manifest
    assert (rebuilt.source, rebuilt.description) == (earlier.source, earlier.description)
    assert earlier.rewrites
    assert set(earlier.rewrites) <= set(rebuilt.rewrites)


def test_an_option_settles_what_a_stored_manifest_had_assumed():
    earlier = ["--queries 300", "--mean 0,0,0", "--std 1,1,1"]
    conventions = with_options(read_network(GRAPH).network.conventions, detrt.ModelOptions(mean=(0.5, 0.5, 0.5)))
    assert conventions.still_assumed(earlier) == ["--queries 300", "--std 1,1,1"]


def test_the_manifest_opens_whole_and_a_newer_one_is_named(tmp_path):
    """The engine beside the sample is a line of text with the right hash."""
    engine = shutil.copytree(SAMPLES, tmp_path / "copy") / "tiny.engine"
    fields = json.loads(manifest.path_beside(engine).read_text())
    manifest.save(manifest.load(engine), engine)
    migrated = json.loads(manifest.path_beside(engine).read_text())
    assert migrated["check"]["format_1"] == fields["check"]
    assert [migrated["check"][name] for name in ("passed", "verdict")] == [True, "inconclusive"]
    additions = {
        "refusals": [],
        "graph_check": None,
        "float_precision": "fp16",
        "format": 2,
        "check": migrated["check"],
    }
    assert_holds(migrated, fields | additions)
    assert manifest.load(engine).check.steps[1].batch == 2
    manifest.path_beside(engine).write_text(json.dumps({"format": manifest.FORMAT + 1}))
    with pytest.raises(InputError, match="newer detrt"):
        manifest.load(engine)


def test_the_manifest_of_format_2_opens_whole(tmp_path):
    engine = shutil.copytree(SAMPLES_2, tmp_path / "copy") / "tiny.engine"
    fields = json.loads(manifest.path_beside(engine).read_text())
    manifest.save(manifest.load(engine), engine)
    assert_holds(json.loads(manifest.path_beside(engine).read_text()), fields)


@pytest.mark.parametrize(("name", "frame_size"), [("tiny.engine", None), ("frames", (6, 10))])
def test_reference_data_of_format_2_opens_whole(tmp_path, name, frame_size):
    reference = reference_file.load(data := SAMPLES_2 / f"{name}.reference.npz")
    assert (reference.samples.frames and reference.samples.frames.size) == frame_size
    reference_file.save(reference, tmp_path / "again.npz")
    again, stored = dict(np.load(tmp_path / "again.npz")), dict(np.load(data))
    assert_holds(json.loads(again.pop("meta").item()), json.loads(stored.pop("meta").item()))
    np.testing.assert_equal(again, stored)
    assert detrt.check_parity(data, GRAPH).problems() == []


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format": 3}, "newer detrt.*its format is 3"), ({"batch": 2000}, "batch cannot be 2000")],
)
def test_reference_data_that_is_newer_or_wrong_is_refused_by_name(tmp_path, change, words):
    stored = dict(np.load(DATA))
    np.savez(tmp_path / "a.npz", **stored | {"meta": json.dumps(json.loads(stored["meta"].item()) | change)})
    with pytest.raises(InputError, match=words):
        reference_file.load(tmp_path / "a.npz")


def version_of(model):
    return {entry.domain: entry.version for entry in model.opset_import}.get("detrt")


def test_the_swapped_file_of_version_2_opens_and_a_newer_one_is_named(tmp_path):
    model = onnx.load(graph := SAMPLES_2 / "frames.onnx")
    assert (version_of(model), read_network(graph).network.conventions.frames) == (2, Frames((6, 10), "bgr"))
    assert detrt.check_parity(SAMPLES_2 / "frames.reference.npz", graph).problems() == []
    next(entry for entry in model.opset_import if entry.domain == "detrt").version = 3
    onnx.save(model, tmp_path / "newer.onnx")
    with pytest.raises(InputError, match="swapped by a newer detrt"):
        detrt.inspect(tmp_path / "newer.onnx")


@pytest.mark.parametrize(
    ("conventions", "version"),
    [
        (Conventions(Preprocessing(resize="pad"), "softmax", background="last"), 1),
        (Conventions(Preprocessing(channels="bgr")), 2),
        (Conventions(background="first"), 2),
        (Conventions(signature=Signature(logits="logits", boxes="pred_boxes", box_format="yxyx")), 2),
        (Conventions(signature=Signature(logits="logits", boxes="pred_boxes", frame=(8, 8))), 2),
    ],
)
def test_a_file_that_version_1_cannot_describe_says_so_in_every_form(conventions, version):
    network = read_network(GRAPH).network
    network.conventions = conventions
    for network.form in ("both", "plugin", "portable"):
        assert version_of(network.to_onnx()) == (None if (network.form, version) == ("portable", 1) else version)
