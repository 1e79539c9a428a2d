"""Bad input exits with 2, names its cause, and leaves earlier files whole."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import detrt
from detrt import InputError
from detrt.input_shapes import batch_range
from detrt.shapes import BatchRange, format_shape, parse_shapes, parse_size
from detrt.tensors import TensorSpec

FOREIGN = {
    "empty": b"",
    "pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "page": b"<!DOCTYPE html><html><body>Sign in</body></html>",
}


def refused(command, *arguments):
    Path("out").write_text("earlier")
    before = set(Path().iterdir())
    result = command(*arguments)
    assert result.status == result.json["exit_status"] == 2
    assert Path("out").read_text() == "earlier"
    assert set(Path().iterdir()) == before
    return result.json["error"]


@pytest.mark.parametrize("content", [*FOREIGN, "cut", "missing", "huge", "folder"])
@pytest.mark.parametrize(
    "arguments",
    [
        ("build", "bad.onnx", "-o", "out"),
        ("build", "bad.pth", "-o", "out"),
        ("export", "bad.pth", "-o", "out"),
        ("swap", "bad.onnx", "-o", "out"),
        ("parity", "demo", "bad.onnx"),
        ("parity", "demo", "bad.engine"),
        ("parity", "bad.npz", "good.onnx"),
        ("inspect", "bad.onnx"),
        ("detect", "bad.onnx", "picture.png"),
        ("detect", "bad.engine", "picture.png"),
        ("eval", "good.onnx", "--annotations", "bad.json", "--images", "."),
        ("profile", "bad.engine"),
        ("compare", "bad.onnx"),
        ("triton", "bad.engine", "-o", "models"),
    ],
    ids=" ".join,
)
def test_a_bad_file_is_named(command, demo_onnx, arguments, content):
    name = next(argument for argument in arguments if argument.startswith("bad"))
    shutil.copy(demo_onnx, "good.onnx")
    Image.new("RGB", (8, 8)).save("picture.png")
    if content == "folder":
        Path(name).mkdir()
    elif content == "huge":
        with Path(name).open("wb") as file:
            file.truncate(100 * 2**30)
    elif content != "missing":
        Path(name).write_bytes(FOREIGN.get(content, demo_onnx.read_bytes()[:100_000]))
    assert name in refused(command, *arguments)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--size", "100"], "multiple of 32"),
        (["--size", "32"], "too small"),
        (["--size", "0"], "not a shape"),
        (["--size", "64x64x64"], "not an image size"),
        (["--size", "64000"], "size cannot be 64000"),
        (["--shapes", "1x3x160x160"], "names no input"),
        (["--shapes", "pictures:1x3x160x160"], "no input 'pictures'"),
        (["--shapes", "images:1x4x160x160"], "the model takes ?x3x160x160"),
        (["--shapes", "images:100000x3x160x160"], "at most"),
        (["--minShapes", "images:4x3x160x160", "--maxShapes", "images:2x3x160x160"], "min <= opt <= max"),
        (["--min-shapes", "images:1x3x128x128", "--max-shapes", "images:1x3x160x160"], "images cannot be"),
        (["--eval-idx", "3"], "not one of 3 layers"),
        (["--precision", "int4"], "int4"),
        (["--precision", "int8"], "needs --images"),
        (["--images", "nowhere"], "nowhere"),
        (["--class-names", "out"], "would be overwritten"),
        (["-o", "model.onnx"], "another suffix"),
        (["-o", "folder/"], "names a folder"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_an_impossible_option_is_named(command, options, cause):
    assert cause in refused(command, "build", "demo", "-o", "out", *options)


@pytest.mark.parametrize(
    ("output", "cause"), [("model.onnx", "overwritten"), (".", "not a plain file"), ("out/x", "cannot write")]
)
def test_an_impossible_output_is_named(command, demo_onnx, output, cause):
    shutil.copy(demo_onnx, "model.onnx")
    assert cause in refused(command, "swap", "model.onnx", "-o", output)
    assert Path("model.onnx").read_bytes() == demo_onnx.read_bytes()


@given(
    st.dictionaries(
        st.from_regex(r"[\w/.][\w/.:]*", fullmatch=True),
        st.lists(st.integers(1, 10**6), min_size=1).map(tuple),
        min_size=1,
    )
)
def test_shapes_read_back(shapes):
    assert parse_shapes(", ".join(f"'{name}':{format_shape(shape)}" for name, shape in shapes.items())) == shapes


@given(st.text("0123456789xX:,- ²é"))
def test_any_text_is_a_size_or_bad_input(text):
    try:
        size = parse_size(text)
    except InputError as error:
        size = (1, 1) if repr(text) in str(error) else ()
    assert len(size) == 2
    assert min(size) > 0


@pytest.mark.parametrize(
    ("given_batches", "expected"),
    [
        ((0, 0, 0), (1, 1, 1)),
        ((0, 4, 0), (4, 4, 4)),
        ((0, 0, 8), (1, 8, 8)),
        ((0, 4, 8), (1, 4, 8)),
        ((2, 0, 0), (2, 2, 2)),
    ],
)
def test_a_batch_range_fills_in_what_is_not_given(given_batches, expected):
    shapes = [{"x": (batch, 3)} if batch else {} for batch in given_batches]
    assert batch_range({"x": TensorSpec("float32", (None, 3))}, *shapes) == BatchRange(*expected)


def escape(model):
    weight = model.graph.initializer[0]
    Path("secret").write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "../secret")
    weight.ClearField("raw_data")


def add_giant(model):
    sides = onnx.numpy_helper.from_array(np.array([10**6, 10**6]), "sides")
    model.graph.initializer.append(sides)
    model.graph.node.append(onnx.helper.make_node("ConstantOfShape", ["sides"], ["giant"]))
    model.graph.node.append(onnx.helper.make_node("ReduceSum", ["giant"], ["total"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("total", onnx.TensorProto.FLOAT, [1, 1]))


def close_a_loop(model):
    next(node for node in model.graph.node if node.op_type == "Conv").input[0] = "pred_boxes"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (escape, "external weights"),
        (add_giant, "1,000,000,000,000 elements"),
        (close_a_loop, "cycle"),
        (lambda model: model.graph.initializer[0].dims.append(10**9), "bytes, not"),
        (lambda model: model.graph.initializer.pop(), "nothing writes"),
        (lambda model: model.graph.node.extend([model.graph.node[0]] * 200_000), "more than 200,000 nodes"),
        (lambda model: setattr(model.graph.input[0].type.tensor_type.shape.dim[2], "dim_value", 10**7), "at most"),
        (lambda model: model.opset_import.add(domain="detrt", version=3), "newer detrt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_oversized_graph_is_refused(command, demo_onnx, damage, cause):
    model = onnx.load(demo_onnx)
    damage(model)
    Path("folder").mkdir()
    Path("folder/model.onnx").write_bytes(model.SerializeToString())
    assert cause in refused(command, "swap", "folder/model.onnx", "-o", "out")


def test_files_that_were_not_named_as_outputs_are_kept(command, demo_onnx):
    Path("val.json").write_text('{"images": []}')
    assert "not a manifest" in refused(command, "build", demo_onnx, "-o", "val")
    Image.new("RGB", (8, 8)).save("0.png")
    assert "overwritten" in refused(command, "swap", demo_onnx, "-o", "0.png", "--images", ".", "--precision", "fp16")


@pytest.mark.parametrize("onnx_file", [False, True])
def test_class_names_must_be_as_many_as_the_classes(command, demo_onnx, onnx_file):
    Path("names").write_text("a\r\nb\r\nc\r\nd\r\n", encoding="utf-8-sig")
    model = demo_onnx if onnx_file else "demo"
    assert "4 class names were given for a model with 3" in refused(command, "build", model, "--class-names", "names")


def test_two_sides_that_prepare_images_differently_are_refused(command, demo_onnx, demo_swapped):
    assert "differ in their mean" in refused(command, "parity", demo_onnx, demo_swapped, "--mean", "0.5,0.5,0.5")


def test_a_name_that_is_not_utf8_works(command, demo_onnx):
    name = os.fsdecode(b"caf\xe9.onnx")
    assert command("swap", demo_onnx, "-o", name).json["output"] == name
    assert command("parity", name, demo_onnx, "--save", "kept.npz", "--samples", 1).status == 0


def test_an_unforeseen_exception_does_not_look_like_a_failed_check(command, demo_onnx, monkeypatch):
    monkeypatch.setattr(onnx, "load", lambda *_, **__: 1 / 0)
    result = command("inspect", demo_onnx)
    assert (result.status, result.json["exit_status"]) == (4, 4)
    assert "ZeroDivisionError" in result.json["error"]
    assert "Traceback" in result.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["photo.png", "--mean", "123.7,116.3,103.5", "--std", "58,57,57"], "divide its numbers by 255"),
        (["photo.png", "--std", "255,255,255"], "--std is for pixels from 0 to 1"),
        (["photo.png", "--save", "photo.png"], "photo.png is not a folder"),
        (["nest"], "subfolders such as nest/train are not searched"),
    ],
)
def test_a_slip_in_detect_is_named(command, demo_onnx, arguments, words):
    Image.new("RGB", (8, 8)).save("photo.png")
    Path("nest/train").mkdir(parents=True)
    result = command("detect", demo_onnx, *arguments)
    assert (result.status, words in result.json["error"]) == (2, True), result.json


def test_options_of_another_kind_are_refused_and_a_bad_value_has_its_plain_name(demo_onnx):
    with pytest.raises(detrt.InputError, match="must be a DetectOptions, not a ModelOptions"):
        detrt.Detector(demo_onnx, detrt.ModelOptions())
    with pytest.raises(detrt.InputError, match=r"^batch cannot be 0"):
        detrt.Detector(demo_onnx, detrt.DetectOptions(run=detrt.RunOptions(batch=0)))
