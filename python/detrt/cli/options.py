"""The options that several commands share."""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import click

from detrt.conventions import (
    ROLES,
    Background,
    BoxFormat,
    ChannelOrder,
    Column,
    Resample,
    Resize,
    Scaling,
    Scores,
    SizeOrder,
)
from detrt.errors import InputError
from detrt.options import (
    MAX_SAMPLES,
    BoxFrame,
    BuildAttention,
    ClassMatch,
    Numerics,
    Options,
    Sampling,
)
from detrt.shapes import parse_shapes, parse_size

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)


def choice(literal: object) -> click.Choice[str]:
    return click.Choice(get_args(literal), case_sensitive=False)


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


def _output_file(text: str) -> Path:
    if text.endswith("/"):
        raise InputError(f"{text} names a folder: name a file to write")
    return Path(text)


def output(**settings: Any) -> Decorator:
    return click.option("-o", "--output", type=_output_file, metavar="FILE", is_eager=True, **settings)


def _read_class_names(file: str) -> tuple[str, ...]:
    from detrt.detection.class_names import read_class_names

    written = click.get_current_context().params.get("output")
    if isinstance(written, Path) and written.resolve() == Path(file).resolve():
        raise InputError(f"{file} is an input and would be overwritten: name another output")
    return read_class_names(Path(file))


def _parse_columns(text: str) -> tuple[str, ...]:
    columns = tuple(column.strip().lower() for column in text.split(","))
    if not set(columns) <= set(get_args(Column)):
        raise InputError(f"{text!r} does not list a row's columns: each is one of {', '.join(get_args(Column))}")
    return columns


def _parse_frame(text: str) -> str | tuple[int, int]:
    if text[:1].isdigit():
        return parse_size(text)
    if text.lower() not in get_args(BoxFrame):
        raise InputError(f"{text!r} is no frame of boxes: it is HxW or one of {', '.join(get_args(BoxFrame))}")
    return text.lower()


def _parse_roles(text: str) -> dict[str, str]:
    entries = [entry.partition("=") for entry in text.split(",")]
    roles = {role.strip(): name.strip() for role, _, name in entries}
    if len(roles) < len(entries) or not all(role in ROLES and name for role, name in roles.items()):
        raise InputError(f"{text!r} does not give each output once as ROLE=NAME; the roles are {', '.join(ROLES)}")
    return roles


def _parse_colour(text: str) -> tuple[float, ...]:
    numbers = tuple(map(float, text.split(",")))
    if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
        raise InputError(f"{text!r} is not three numbers, for red, green and blue")
    return numbers


def shapes(*names: str, help: str) -> Decorator:
    return click.option(*names, type=parse_shapes, metavar="NAME:SHAPE,...", help=help)


def precision(default: str) -> Decorator:
    return click.option(
        "--precision", type=choice(Numerics), help=f"int8 is calibrated on --images. [default: {default}]"
    )


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and all else to stderr.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Also print the details.")
tensorrt_root = click.option(
    "--tensorrt-root", type=PATH, help="The folder that holds TensorRT's include folder. [default: $TENSORRT_ROOT]"
)
size = click.option("--size", type=parse_size, metavar="640|HxW", help="The image size. [default: the model's]")
conventions = together(
    click.option("--scaling", type=choice(Scaling), help="The range of the pixels that the model takes."),
    click.option("--mean", type=_parse_colour, metavar="R,G,B", help="Taken from pixels that run from 0 to 1."),
    click.option("--std", type=_parse_colour, metavar="R,G,B", help="What they are then divided by."),
    click.option("--channels", type=choice(ChannelOrder), help="The order of the colours that the model takes."),
    click.option("--resize", type=choice(Resize), help="Stretch images, or keep their aspect and pad."),
    click.option("--resample", type=choice(Resample), help="The resize filter."),
    click.option("--antialias/--no-antialias", default=None, help="Shrink as Pillow does, or as OpenCV does."),
    click.option("--size-order", type=choice(SizeOrder), help="Width or height first, in an input of sizes."),
    click.option("--bits", type=click.IntRange(8, 16), help="How many bits the pixels of 16-bit images use."),
    click.option("--outputs", type=_parse_roles, metavar="ROLE=NAME,...", help=f"The roles are {', '.join(ROLES)}."),
    click.option("--columns", type=_parse_columns, metavar="LIST", help="Of a row, as in label,score,box."),
    click.option("--box-format", type=choice(BoxFormat), help="Centre and size, corners, or corner and size."),
    click.option("--box-frame", type=_parse_frame, metavar="fraction|input|image|HxW", help="The unit of the boxes."),
    click.option("--scores", type=choice(Scores), help="How logits become scores."),
    click.option("--background", type=choice(Background), help="The class that means no object."),
    click.option("--class-names", type=_read_class_names, metavar="FILE", help="Lines, YAML, JSON or COCO's."),
)
model = together(
    size,
    click.option("--queries", type=click.IntRange(1), help="For a checkpoint. [default: its own, or 300]"),
    click.option("--eval-idx", type=int, help="The decoder layer whose results are used."),
    click.option("--heads", type=click.IntRange(1), help="The decoder's. [default: the checkpoint's, or 8]"),
    click.option("--encoder-heads", type=click.IntRange(1), help="For a .pth, which does not store it."),
    click.option("--encoder-levels", type=lambda text: text.split(","), metavar="N,...", help="For a .pth, from 0."),
    click.option("--sampling", type=choice(Sampling), help="For a v2 .pth. [default: what the file shows]"),
    click.option("--positions", type=click.Choice(["current", "legacy"]), help="For a .pth that is not run square."),
    conventions,
)
slim = click.option("--slim/--no-slim", default=True, show_default=True, help="Also rewrite the graph to do less work.")
frames = together(
    click.option(
        "--frames",
        type=parse_size,
        metavar="HxW",
        help="Take a camera's uint8 frames, as in 1080x1920, resize them in the graph, and give final boxes.",
    ),
    click.option("--bgr", is_flag=True, help="The frames are in OpenCV's order of colours."),
)
match = click.option(
    "--match",
    type=choice(ClassMatch),
    help="How classes stand for categories: by name, class N for the Nth, or for id N. [default: the one that fits]",
)
samples = click.option(
    "--samples", type=click.IntRange(1, MAX_SAMPLES), help="The most images to check on. [default: 32]"
)
loss = together(
    samples,
    click.option("--annotations", type=PATH, help="COCO annotations of the images, to check the true AP too."),
    match,
    click.option(
        "--max-loss",
        type=float,
        metavar="POINTS",
        help="The AP that may be lost, of 100. Above 0.5 it accepts a loss. [default for int8: 0.5]",
    ),
)
check = together(
    click.option("--images", type=PATH, help="A folder of images to check on. [default: generated pictures]"), loss
)
engine = together(
    click.option("--allow-host-code", is_flag=True, help="Trust an engine that embeds a plugin library."),
    tensorrt_root,
)
run = together(
    click.option("--batch", type=int, help="[default: an engine's optimum, a file's fixed batch, or 1]"),
    click.option("--cuda-graphs/--no-cuda-graphs", default=True, show_default=True, help="For an engine."),
    engine,
    model,
)
timed_frames = together(
    click.option(
        "--frame-size",
        type=parse_size,
        metavar="HxW",
        help="Of the frames that are timed from the host to boxes. [default: the model's own frames, or 1080x1920]",
    ),
    click.option(
        "--bgr/--rgb",
        default=None,
        help="The order of those frames' colours. [default: the model's own frames', or RGB]",
    ),
)
timing = together(
    click.option("--warm-up", "--warmUp", type=float, metavar="MS", help="Before each measurement. [default: 200]"),
    click.option("--duration", type=float, metavar="SECONDS", help="Of each measurement. [default: 3]"),
)


def build(usual_batch: str) -> Decorator:
    """Return the options that `build` and `deepstream` share."""
    return together(
        precision("fp16"),
        slim,
        click.option("--attention", type=choice(BuildAttention), help="[default: auto, the plugin where it builds]"),
        shapes("--opt-shapes", "--shapes", "--optShapes", help=f"As in images:4x3x640x640. [default: {usual_batch}]"),
        shapes("--min-shapes", "--minShapes", help="The smallest batch."),
        shapes("--max-shapes", "--maxShapes", help="The largest batch."),
        check,
        click.option("--reference", type=PATH, help="Check against the reference data of an earlier build."),
        model,
        click.option("--timing-cache", type=PATH, help="A folder. [default: in the user's cache folder]"),
        tensorrt_root,
    )


def take(kind: type[Options], given: dict[str, Any]) -> Options:
    """Options of this kind, and those nested in them, from the values that a command was given."""
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        nested = field.default_factory
        values[field.name] = (
            take(nested, given) if isinstance(nested, type) and is_dataclass(nested) else given.get(field.name)
        )
    return kind(**{name: value for name, value in values.items() if value is not None})
