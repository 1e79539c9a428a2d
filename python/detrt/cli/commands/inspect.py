"""`detrt inspect`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

import detrt
from detrt.cli import options, reports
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
    run(partial(detrt.inspect, model, shapes), _report, as_json)


def _report(found: Inspection) -> Iterator[str]:
    yield f"Opset {found.opset}, {found.precision.upper()}"
    for kind, tensors in (("Input", found.inputs), ("Output", found.outputs)):
        yield from (f"{kind} {name}: {tensor.dtype} {format_shape(tensor.shape)}" for name, tensor in tensors.items())
    if found.signature:
        roles = ",".join(f"{role}={name}" for role, name in found.signature.roles().items())
        yield f"Signature: {found.family or 'described'} ({roles}; boxes are {found.signature.box_format})"
    else:
        yield "Signature: unknown; other commands take it as --outputs ROLE=NAME,..."
    yield from reports.conventions(found.conventions)
    for layer in found.attention:
        yield (
            f"{'Swapped' if layer.swapped else 'Attention'} {layer.node}: {layer.form} form, {layer.heads} heads of "
            f"{layer.channels} channels, levels {', '.join(map(format_shape, layer.levels))}, "
            f"points {', '.join(map(str, layer.points))}"
        )
    if found.inlined:
        yield f"Swapped for the portable body: {found.inlined} layers"
    yield from reports.translated(found.translations)
    yield from reports.left_alone(found.refused)
    if not (found.attention or found.inlined or found.refused):
        yield "No deformable attention was found."
