"""`detrt inspect`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Field
from detrt.cli.output import run
from detrt.shapes import Shapes, format_shape

if TYPE_CHECKING:
    from detrt.api.inspect import Inspection


@click.command()
@click.argument("model", type=options.PATH)
@options.shapes("--shapes", help="Sizes for free dimensions, as in images:1x3x640x640.")
@options.as_json
def inspect(model: Path, shapes: Shapes | None, as_json: bool) -> None:
    """Show an ONNX file's inputs, outputs and attention."""
    run(partial(detrt.inspect, model, shapes), _report, as_json, verbose=True)


def _report(found: Inspection) -> Iterator[Block]:
    yield Field("Model", f"opset {found.opset}, {found.precision.upper()}")
    for kind, tensors in (("Input", found.inputs), ("Output", found.outputs)):
        yield from (Field(kind, f"{name}: {spec.dtype} {format_shape(spec.shape)}") for name, spec in tensors.items())
    if found.signature:
        roles = ",".join(f"{role}={name}" for role, name in found.signature.roles().items())
        yield Field("Family", f"{found.family or 'described'} ({roles}; boxes are {found.signature.box_format})")
    else:
        yield Field("Family", "unknown; other commands take the outputs' roles as --outputs ROLE=NAME,...")
    yield from reports.conventions(found.conventions)
    yield ""
    for layer in found.attention:
        yield f"{'Swapped' if layer.swapped else 'Attention'} {layer.node}"
        yield (
            f"  {layer.form} form, {layer.heads} heads of {layer.channels} channels, "
            f"levels {', '.join(map(format_shape, layer.levels))}, points {', '.join(map(str, layer.points))}"
        )
    if found.inlined:
        yield f"Swapped for the portable body: {found.inlined} layers"
    yield from reports.translated(found.translations)
    yield from reports.left_alone(found.refused)
    if not (found.attention or found.inlined or found.refused):
        yield "No deformable attention was found."
