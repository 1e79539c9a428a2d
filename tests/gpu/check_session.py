"""Check a session's buffers, CUDA graphs, timer and sensors, with a kernel from LIBRARY in place of an engine."""

import resource
from contextlib import closing
from pathlib import Path

import click
import numpy as np
import torch

from detrt.engine import cuda
from detrt.engine.session import Session
from detrt.graph.operators import Attention
from detrt.model.attention import deformable_attention
from detrt.model.kernel_library import KernelLibrary
from detrt.profiling.readings import combine
from detrt.profiling.sensors import find_sensors
from detrt.profiling.statistics import Trace, timing_of
from detrt.profiling.timing import Timer
from detrt.tensors import TensorSpec

HEADS, CHANNELS, LEVEL_SHAPES, POINTS = 2, 32, ((8, 6), (4, 3)), (2, 2)
ATTENTION = Attention(HEADS, CHANNELS, LEVEL_SHAPES, (0, 48), (0, 0, 1, 1))
TOKENS, QUERIES, MAX_BATCH = 60, 4, 4
LEAK_LIMIT = 8 * 2**20
"""The bytes by which memory may grow. The buffers of one session at `LARGE_BATCH` take more."""
LARGE_BATCH = 1024


class KernelWork:
    activation_bytes = 0

    def __init__(self, library):
        self.library, self.enqueues = library, 0
        self.inputs = {
            "value": TensorSpec("float32", (None, TOKENS, HEADS, CHANNELS)),
            "locations": TensorSpec("float32", (None, QUERIES, HEADS, sum(POINTS), 2)),
            "weights": TensorSpec("float32", (None, QUERIES, HEADS, sum(POINTS))),
        }
        self.output_types = {"output": "float32"}

    def create_context(self, activations):
        return KernelContext(self)


class KernelContext:
    def __init__(self, work):
        self.work = work

    def resize(self, batch):
        self.sizes = {"batch": batch, "tokens": TOKENS, "queries": QUERIES, "value_stride": HEADS * CHANNELS}
        return {"output": (batch, QUERIES, HEADS * CHANNELS)}

    def bind(self, addresses):
        self.addresses = [addresses[name] for name in (*self.work.inputs, "output")]

    def enqueue(self, stream):
        self.work.enqueues += 1
        self.work.library.launch(ATTENTION, self.sizes, self.addresses, stream)

    def can_capture(self, stream):
        return True


def check_results(session, pinned):
    """The batch size and the values change on each call, so every graph must survive the others and read afresh."""
    rng, batches, enqueues_before = np.random.default_rng(0), (4, 1, 3) * 4, session.work.enqueues
    for batch in batches:
        feeds = {name: array[:batch] for name, array in pinned.items()}
        for array in feeds.values():
            array[...] = rng.random(array.shape)
        value, locations, weights = map(torch.tensor, feeds.values())
        expected = deformable_attention(value, LEVEL_SHAPES, locations, weights, POINTS).numpy()
        error = np.abs(session.run(feeds)["output"] - expected).max()
        assert error <= 1e-4, f"at batch {batch} the output is off by {error}"
    # With graphs, a batch size is enqueued once directly and once for its capture, at the most.
    enqueues = session.work.enqueues - enqueues_before
    assert enqueues <= 2 * len(set(batches)) if session.graphs else enqueues == len(batches), session.graph_refusal


def check_timer(session, pinned, seconds):
    with cuda.on_gpu():
        sensors = find_sensors(cuda.pci_bus_id())
    timer = Timer(session)
    timer.warm_up(pinned, seconds / 5)
    with sensors.sampling() as readings:
        timing = timing_of(timer.run(pinned, seconds, Trace()), MAX_BATCH)
    assert 0 < timing.gpu.median <= timing.latency.median
    click.echo(f"graphs={session.graphs}: {timing}\n{combine(readings, timing.images_per_second)}")


def memory_in_use():
    """Return the device's and the host's, in bytes. Only a difference between two calls means anything."""
    with cuda.on_gpu():
        return np.array([-cuda.free_memory(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024])


def check_leaks(session, pinned, rounds):
    def one_round():
        for _ in range(50):
            session.run(pinned)
        with closing(Session(KernelWork(session.work.library), LARGE_BATCH)) as other:
            other.allocate(16)["value"].fill(1)

    one_round()
    before = memory_in_use()
    for _ in range(rounds):
        one_round()
    growth = memory_in_use() - before
    assert growth.max() <= LEAK_LIMIT, f"the device's and the host's memory grew by {growth} bytes"


@click.command(help=__doc__)
@click.argument("library", type=click.Path(exists=True, path_type=Path))
def main(library):
    with closing(Session(KernelWork(KernelLibrary(library)), MAX_BATCH)) as session:
        pinned = session.allocate(MAX_BATCH)
        for session.graphs in (False, True):
            check_results(session, pinned)
            check_timer(session, pinned, seconds=0.5)
        check_leaks(session, pinned, rounds=100)


if __name__ == "__main__":
    main()
