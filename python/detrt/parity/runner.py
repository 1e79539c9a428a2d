"""The base of detrt's Polygraphy runners."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata
from polygraphy.logger import G_LOGGER

from detrt.tensors import LARGE_INPUT, Arrays, TensorSpec

DITHER = 2.0**-10
"""A dithered weight moves at random by up to this share of itself, which is twice what rounding to FP16 moves it.

No activation is rounded, so the factor of two stands in for that. Real FP16 disturbs trained detectors a little less.
"""


class Runner(BaseRunner):
    """A subclass says how to load its model. The model takes memory only while the runner is active."""

    concurrency = 1
    """This many threads may run the model at once."""

    def __init__(self, name: str, inputs: Mapping[str, TensorSpec]) -> None:
        """The `name` says in words what runs the model."""
        super().__init__(name)
        self.inputs = inputs
        self._loaded: tuple[Callable[[Arrays], Arrays], ExitStack] | None = None

    def load(self, resources: ExitStack) -> Callable[[Arrays], Arrays]:
        """Return the model as a function. The `resources` are closed when the runner is deactivated."""
        raise NotImplementedError

    def activate_impl(self) -> None:
        with ExitStack() as resources:
            self._loaded = self.load(resources), resources.pop_all()

    def get_input_metadata_impl(self) -> TensorMetadata:
        metadata = TensorMetadata()
        for name, spec in self.inputs.items():
            metadata.add(name, np.dtype(spec.dtype), [-1 if size is None else size for size in spec.shape])
        return metadata

    def infer_impl(self, feed_dict: Arrays) -> Arrays:
        assert self._loaded is not None
        start = time.perf_counter()
        outputs = self._loaded[0](dict(feed_dict))
        self.inference_time = time.perf_counter() - start
        return outputs

    def deactivate_impl(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            loaded[1].close()


@contextmanager
def quiet_polygraphy() -> Iterator[None]:
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        yield


def run_batches(runner: Runner, feeds: Iterable[Arrays]) -> Generator[Arrays, None, None]:
    """Yield the outputs for each batch, in order. The caller keeps Polygraphy quiet, and closes the iterator.

    One small batch cannot keep several cores busy, so those run side by side if the runner allows it.
    """
    # Polygraphy's comparator and its check of the inputs import torch wherever that is installed, which takes seconds.
    with runner, ThreadPoolExecutor(runner.concurrency, "detrt-check") as pool:
        pending: deque[Future[Arrays]] = deque()
        for feed in feeds:
            is_small = runner.concurrency > 1 and sum(array.size for array in feed.values()) <= LARGE_INPUT
            if is_small:
                pending.append(pool.submit(runner.infer, feed, check_inputs=False))
            while len(pending) > (runner.concurrency if is_small else 0):
                yield dict(pending.popleft().result())
            if not is_small:
                yield dict(runner.infer(feed, check_inputs=False))
        yield from (dict(result.result()) for result in pending)
