#!/usr/bin/env python3
"""Time a detector's host work for one image that needs no decoding or resizing, with the model left out."""

import resource
import timeit
from contextlib import closing

import click
import numpy as np
from PIL import Image

from detrt.conventions import Conventions
from detrt.detection.backend import Backend
from detrt.detection.pipeline import Pipeline
from detrt.shapes import BatchRange
from detrt.tensors import Arrays, TensorSpec

SIDE, QUERIES, CLASSES, OBJECTS, CALLS = 640, 300, 80, 20, 10_000


def measure(dtype: str, outputs: Arrays) -> str:
    given, image = TensorSpec(dtype, (None, 3, SIDE, SIDE)), Image.new("RGB", (SIDE, SIDE), "teal")

    def allocate(batch: int) -> Arrays:
        return {"images": np.empty(given.at_batch(batch), dtype)}

    backend = Backend("", {"images": given}, BatchRange(1, 1, 1), allocate, lambda _: outputs, lambda: None)
    with closing(Pipeline(backend, Conventions())) as pipeline:
        timer = timeit.Timer(lambda: list(pipeline.detect(image, 0.5)))
        timer.timeit(100)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        median = np.median(timer.repeat(CALLS, 1))
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{dtype}: a median of {median * 1000:.2f} ms; peak memory grew by {grown} kB over {CALLS} calls"


@click.command(help=__doc__)
def main() -> None:
    rng = np.random.default_rng(0)
    boxes, logits = rng.random((1, QUERIES, 4), np.float32), rng.normal(-6, 1, (1, QUERIES, CLASSES)).astype(np.float32)
    logits[0, :OBJECTS, 0] = 2
    final: Arrays = {"labels": logits.argmax(2), "boxes": boxes * SIDE, "scores": 1 / (1 + np.exp(-logits.max(2)))}
    click.echo(measure("uint8", final))
    click.echo(measure("float32", {"pred_logits": logits, "pred_boxes": boxes}))


if __name__ == "__main__":
    main()
