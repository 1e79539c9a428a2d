"""Check that frames reach an engine's input whole and in order: from the host, and from other libraries on the GPU."""

import statistics
import timeit
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import click
import numpy as np
import torch
from cuda.bindings import driver

from detrt.conventions import Conventions, Frames, InGraph, Preprocessing, Signature
from detrt.detection.intake import Reading
from detrt.detection.pipeline import Pipeline
from detrt.engine import cuda
from detrt.engine.backend import session_backend
from detrt.engine.session import Session
from detrt.shapes import BatchRange
from detrt.tensors import TensorSpec

HEIGHT, WIDTH, BATCH = 1080, 1920, 2
SIGNATURE = Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy", frame=(WIDTH, HEIGHT))
CONVENTIONS = Conventions(signature=SIGNATURE, in_graph=InGraph(Preprocessing(), (640, 640), Frames((HEIGHT, WIDTH))))
BUSY_CYCLES = 100_000_000
"""A producer's stream is kept busy for about 50 ms, so that a copy which does not wait for it gets the wrong pixels."""


class KeepingWork:
    """In place of an engine, it keeps a copy of its input and finds nothing."""

    activation_bytes = 0

    def __init__(self):
        self.inputs = {"images": TensorSpec("uint8", (None, HEIGHT, WIDTH, 3))}
        self.output_types = dict.fromkeys(SIGNATURE.roles(), "float32")
        self.kept = torch.zeros(BATCH, HEIGHT, WIDTH, 3, dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()

    def create_context(self, activations):
        return KeepingContext(self.kept)


class KeepingContext:
    def __init__(self, kept):
        self.kept = kept

    def resize(self, batch):
        self.batch, self.shapes = batch, {"labels": (batch, 1), "boxes": (batch, 1, 4), "scores": (batch, 1)}
        return self.shapes

    def bind(self, addresses):
        self.addresses = addresses

    def enqueue(self, stream):
        size = self.kept[: self.batch].nbytes
        cuda.call(driver.cuMemcpyDtoDAsync, self.kept.data_ptr(), self.addresses["images"], size, stream)
        for name, shape in self.shapes.items():
            cuda.call(driver.cuMemsetD32Async, self.addresses[name], 0, int(np.prod(shape)), stream)

    def can_capture(self, stream):
        return True


def with_gaps(frame):
    surface = frame.new_zeros(HEIGHT, WIDTH + 128, 3)
    surface[:, :WIDTH] = frame
    return surface[:, :WIDTH]


def by_array_interface(frame):
    """Offer a tensor by the CUDA array interface alone, as Numba and PyCUDA do."""
    interface = frame.__cuda_array_interface__ | {"version": 3, "stream": torch.cuda.current_stream().cuda_stream}
    return SimpleNamespace(__cuda_array_interface__=interface, owner=frame)


def by_cupy(frame):
    import cupy

    cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream).use()
    return cupy.from_dlpack(frame.clone())


LAYOUTS = {
    "host, RGB": (lambda frame: frame.cpu().numpy(), "rgb"),
    "host, BGR": (lambda frame: frame.flip(-1).cpu().numpy(), "bgr"),
    "GPU, packed": (torch.clone, "rgb"),
    "GPU, with a gap after each row": (with_gaps, "rgb"),
    "GPU, BGR": (lambda frame: frame.flip(-1), "bgr"),
    "GPU, planes": (lambda frame: frame.permute(2, 0, 1).contiguous().permute(1, 2, 0), "rgb"),
    "GPU, BGR with gaps": (lambda frame: with_gaps(frame.flip(-1)), "bgr"),
    "GPU, by the CUDA array interface": (lambda frame: by_array_interface(frame.clone()), "rgb"),
} | ({"GPU, from CuPy": (by_cupy, "rgb")} if find_spec("cupy") else {})


def detect(pipeline, frames, channels):
    results = list(pipeline.detect(frames, 0.5, Reading(channels)))
    assert not any(boxes.error for boxes in results), results
    return results


@click.command(help=__doc__)
def main():
    work = KeepingWork()
    backend = session_backend(Session(work, BATCH), "a copy", work.inputs, BatchRange(1, BATCH, BATCH))
    with closing(Pipeline(backend, CONVENTIONS)) as pipeline, torch.cuda.stream(torch.cuda.Stream()):
        for name, (arrange, channels) in LAYOUTS.items():
            for _ in range(3):  # The later rounds replay a CUDA graph, and reuse memory without waiting for the GPU.
                expected = torch.randint_like(work.kept, 256)
                torch.cuda._sleep(BUSY_CYCLES)
                frames = [arrange(frame) for frame in expected]
                assert len(detect(pipeline, frames, channels)) == BATCH
                assert torch.equal(work.kept, expected), f"{name}: the engine got other pixels"
            seconds = timeit.repeat(partial(detect, pipeline, frames[0], channels), number=1, repeat=50)
            click.echo(f"{name}: {statistics.median(seconds) * 1000:.2f} ms for a call with one frame")
        detect(pipeline, torch.full((2, 480, 640, 3), 77, dtype=torch.uint8, device="cuda"), "rgb")
        assert (work.kept == 77).all(), "frames of another size did not arrive"


if __name__ == "__main__":
    main()
