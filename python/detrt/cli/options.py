"""The options that several commands share."""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import click

from detrt.conventions import ROLES, BoxFormat, Scores
from detrt.errors import InputError
from detrt.options import (
    MAX_SAMPLES,
    ClassMatch,
    Options,
    Precision,
    Sampling,
)
from detrt.shapes import parse_shapes, parse_size

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)


def choice(literal: object) -> click.Choice[str]:
    return click.Choice(get_args(literal), case_sensitive=False)


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


def _output_file(text: str) -> Path:
    if text.endswith("/"):
        raise InputError(f"{text} names a folder: name a file to write")
    return Path(text)


def output(**settings: Any) -> Decorator:
    return click.option("-o", "--output", type=_output_file, metavar="FILE", is_eager=True, **settings)


def _read_class_names(file: str) -> tuple[str, ...]:
    from detrt.files import read_settings

    lines = read_settings(Path(file)).strip().splitlines()
    written = click.get_current_context().params.get("output")
    if isinstance(written, Path) and written.resolve() == Path(file).resolve():
        raise InputError(f"{file} is an input and would be overwritten: name another output")
    if not lines or not all(line.strip() for line in lines):
        raise InputError(f"{file} must have one class name on each line, with no blank lines between them")
    return tuple(line.strip() for line in lines)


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
    return click.option("--precision", type=choice(Precision), help=f"[default: {default}]")


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and all else to stderr.")
tensorrt_root = click.option(
    "--tensorrt-root", type=PATH, help="The folder that holds TensorRT's include folder. [default: $TENSORRT_ROOT]"
)
model = _together(
    click.option("--size", type=parse_size, metavar="640|HxW", help="The image size. [default: the model's]"),
    click.option("--class-names", type=_read_class_names, metavar="FILE", help="A class name on each line."),
    click.option("--queries", type=click.IntRange(1), help="For a .pth, which does not store it."),
    click.option("--eval-idx", type=int, help="The decoder layer whose results are used."),
    click.option("--heads", type=click.IntRange(1), help="For a v1 .pth, which does not store it."),
    click.option("--sampling", type=choice(Sampling), help="For a v2 .pth, which does not store it."),
    click.option("--outputs", type=_parse_roles, metavar="ROLE=NAME,...", help=f"The roles are {', '.join(ROLES)}."),
    click.option("--box-format", type=choice(BoxFormat), help="For outputs of no known family. [default: cxcywh]"),
    click.option("--scores", type=choice(Scores), help="How logits become scores. [default: the model's]"),
    click.option("--mean", type=_parse_colour, metavar="R,G,B", help="Of pixels from 0 to 1. [default: the model's]"),
    click.option("--std", type=_parse_colour, metavar="R,G,B", help="Of pixels from 0 to 1. [default: the model's]"),
)
slim = click.option("--slim/--no-slim", default=True, show_default=True, help="Also rewrite the graph to do less work.")
match = click.option(
    "--match",
    type=choice(ClassMatch),
    help="How classes stand for categories: by name, class N for the Nth, or for id N. [default: the one that fits]",
)
samples = click.option(
    "--samples", type=click.IntRange(1, MAX_SAMPLES), help="The most images to check on. [default: 32]"
)
check = _together(
    click.option("--images", type=PATH, help="A folder of images to check on. [default: generated pictures]"),
    samples,
    click.option("--annotations", type=PATH, help="COCO annotations of the images, to check the true AP too."),
    match,
    click.option(
        "--max-loss", type=float, metavar="POINTS", help="The AP that may be lost, of 100. Above 0.5 it accepts a loss."
    ),
)
engine = _together(
    click.option("--allow-host-code", is_flag=True, help="Trust an engine that embeds a plugin library."),
    tensorrt_root,
)
run = _together(
    click.option("--batch", type=int, help="[default: an engine's optimum, a file's fixed batch, or 1]"),
    click.option("--cuda-graphs/--no-cuda-graphs", default=True, show_default=True, help="For an engine."),
    engine,
    model,
)
timing = _together(
    click.option("--warm-up", "--warmUp", type=float, metavar="MS", help="Before each measurement. [default: 200]"),
    click.option("--duration", type=float, metavar="SECONDS", help="Of each measurement. [default: 3]"),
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
