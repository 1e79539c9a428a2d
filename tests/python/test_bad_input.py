"""Bad input exits with 2, names its cause, and leaves earlier files whole."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detrt import InputError
from detrt.graph.inputs import batch_range
from detrt.shapes import BatchRange, Input, format_shape, parse_shapes, parse_size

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


@pytest.mark.parametrize("content", [*FOREIGN, "cut", "missing"])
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
    ],
    ids=" ".join,
)
def test_a_bad_file_is_named(command, demo_onnx, arguments, content):
    name = next(argument for argument in arguments if argument.startswith("bad"))
    shutil.copy(demo_onnx, "good.onnx")
    if content != "missing":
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
        (["--precision", "int8"], "int8"),
        (["--images", "nowhere"], "nowhere"),
        (["--class-names", "out"], "1 class names"),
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
    assert batch_range({"x": Input("float32", (None, 3))}, *shapes) == BatchRange(*expected)
