"""`detrt triton`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Field
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.api.triton import TritonModel


@click.command()
@click.argument("engine", type=options.PATH)
@click.option("-o", "--repository", type=options.PATH, required=True, help="Triton's model repository.")
@click.option("--name", help="The model's name. [default: the engine's]")
@click.option("--version", type=int, help="The model's version. [default: 1]")
@click.option("--instances", type=int, help="For each GPU. [default: the configuration's, or 1]")
@click.option(
    "--queue-delay",
    type=int,
    metavar="MICROSECONDS",
    help="How long to wait to fill a batch. [default: the configuration's, or 100]",
)
@options.engine
@options.as_json
def triton(engine: Path, repository: Path, as_json: bool, **given: Any) -> None:
    """Write an engine's model folder for Triton Inference Server."""
    chosen = options.take(detrt.TritonOptions, given)
    run(partial(detrt.write_triton_model, engine, repository, chosen), _report, as_json)


def _report(model: TritonModel) -> Iterator[Block]:
    if (model.max_batch or 1) > 1:
        batching = f", for batches of up to {model.max_batch}"
    elif model.config == "new":
        batching = ". For dynamic batching, build the engine for a range from 1, with --max-shapes."
    else:
        batching = ", without dynamic batching"
    yield Field("Made", f"{model.folder}{batching}")
    if model.config != "new":
        served = ", ".join(map(str, model.served_versions)) or "none"
        state = "left as it is" if model.config == "kept" else "updated"
        yield Field("", f"config.pbtxt was {state}. Versions served: {served}.")
    yield from reports.warnings(model.warnings)
    if model.built_with.is_rtx:
        yield Field("Note", "Triton CANNOT load this engine, which is TensorRT-RTX's: build one in Triton's container.")
        yield from reports.next_step("With that engine in its place, start Triton with", model.command)
    else:
        yield Field("Note", f"The server must have what built the engine: {model.built_with}.")
        yield from reports.next_step("Start it with", model.command)
