#!/usr/bin/env python3
"""Times what a detector does on the CPU for each picture, beside ultralytics' and transformers' pre-processing.

The model is left out: detrt's pipeline gets its outputs ready-made. Each figure is a median in milliseconds, on one
core. The contenders take turns, so that they meet the same machine.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import click
import numpy as np
import torch
from PIL import Image
from rich.console import Console
from rich.table import Table
from transformers import RTDetrImageProcessor

from detrt.conventions import ChannelOrder, Conventions, Frames, InGraph, Preprocessing, Signature
from detrt.detection.backend import Backend
from detrt.detection.images import find_images, read_image
from detrt.detection.intake import Reading
from detrt.detection.pipeline import Pipeline
from detrt.requirements import is_installed
from detrt.tensors import Arrays, TensorSpec

SIDE, QUERIES, CLASSES, OBJECTS, FRAME = 640, 300, 80, 20, (1080, 1920)
_ROUNDS, _FILES = 5, 24
Job = Callable[[Any], object]


def _outputs(*, final: bool) -> Arrays:
    rng = np.random.default_rng(0)
    boxes, logits = rng.random((1, QUERIES, 4), np.float32), rng.normal(-6, 1, (1, QUERIES, CLASSES)).astype(np.float32)
    logits[0, :OBJECTS, 0] = 2
    if final:
        return {"labels": logits.argmax(2), "boxes": boxes * SIDE, "scores": 1 / (1 + np.exp(-logits.max(2)))}
    return {"pred_logits": logits, "pred_boxes": boxes}


def _detrt(resources: ExitStack, frames: Frames | None, channels: ChannelOrder = "bgr", **settings: Any) -> Job:
    """Return a whole call of a detector, from the picture to its boxes."""
    spec, conventions = TensorSpec("float32", (None, 3, SIDE, SIDE)), Conventions(Preprocessing(**settings))
    if frames:
        signature = Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy", frame=FRAME[::-1])
        spec = TensorSpec("uint8", (None, *frames.size, 3))
        conventions = Conventions(signature=signature, in_graph=InGraph(Preprocessing(), (SIDE, SIDE), frames))
    outputs = _outputs(final=frames is not None)
    pipeline = Pipeline(Backend.on_cpu("nothing", {"images": spec}, lambda _: outputs), conventions)
    resources.enter_context(closing(pipeline))
    return lambda picture: list(pipeline.detect(picture, 0.5, Reading(channels)))


def _ultralytics() -> tuple[dict[str, Job], dict[str, Job]]:
    """Return its pre-processing of a frame and of a file. With a GPU, it does only the resize on the CPU."""
    if not is_installed("ultralytics"):
        return {}, {}
    import cv2
    from ultralytics.models.rtdetr import RTDETRPredictor

    cv2.setNumThreads(1)
    predictor = RTDETRPredictor(overrides={"imgsz": SIDE})
    predictor.imgsz, predictor.device = (SIDE, SIDE), torch.device("cpu")
    predictor.model = SimpleNamespace(fp16=False, format="pt", stride=32)
    on_frames: dict[str, Job] = {
        "ultralytics' pre-processing": lambda frame: predictor.preprocess([frame]),
        "its resize alone": lambda frame: predictor.pre_transform([frame]),
    }
    return on_frames, {"ultralytics": lambda file: predictor.preprocess([cv2.imread(file)])}


def _medians(jobs: Mapping[str, Job], pictures: list[Any]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(_ROUNDS):
        for name, job in jobs.items():
            for picture in pictures:
                start = time.perf_counter()
                job(picture)
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}


def _cases(resources: ExitStack, images: Path) -> Iterator[tuple[str, dict[str, Job], list[Any]]]:
    files, detrt = find_images(images)[:_FILES], partial(_detrt, resources)
    frame_peer, file_peer = _ultralytics()
    on_frames = {
        "detrt, --frames --bgr": detrt(Frames(FRAME, "bgr")),
        "detrt, --frames for RGB": detrt(Frames(FRAME)),
        "detrt, resizing on the CPU": detrt(None),
        "the same, without antialiasing": detrt(None, antialias=False),
    }
    yield "A 1080p BGR frame", on_frames | frame_peer, [np.array(read_image(f).resize(FRAME[::-1])) for f in files[:8]]

    processor = RTDetrImageProcessor()
    on_files = {"detrt": detrt(None), "transformers": lambda file: processor(Image.open(file))} | file_peer
    yield "JPEG files as they are", on_files | {"detrt, --frames": detrt(Frames(FRAME))}, list(map(str, files))
    folder = Path(resources.enter_context(TemporaryDirectory()))
    for size in (FRAME[::-1], (4000, 3000)):
        for file in files[:6]:
            read_image(file).resize(size).save(folder / f"{file.stem}.jpg", quality=90)
        yield f"JPEG files of {size[0]}x{size[1]}", on_files, list(map(str, find_images(folder)))


@click.command(help=__doc__)
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(images: Path) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    table = Table("Input", "Contender", "ms")
    with ExitStack() as resources:
        for title, jobs, pictures in _cases(resources, images):
            for number, (name, milliseconds) in enumerate(_medians(jobs, pictures).items()):
                table.add_row("" if number else title, name, f"{milliseconds:.2f}")
    Console().print(table)


if __name__ == "__main__":
    main()
