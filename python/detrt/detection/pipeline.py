"""Running a model over many images, while threads decode the next ones straight into its input buffers."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from detrt.conventions import Conventions, Signature
from detrt.detection.boxes import Boxes, decode
from detrt.detection.feeding import Feeder, Placement
from detrt.detection.images import Source, find_images, read_image
from detrt.detection.signatures import read, recognize, split_images
from detrt.errors import InputError
from detrt.shapes import BatchRange
from detrt.tensors import Arrays, TensorSpec, smallest_batch

Images = Source | Iterable[Source]

_MAX_THREADS = 8


@dataclass(frozen=True)
class Backend:
    """What runs the model: TensorRT, ONNX Runtime or PyTorch."""

    where: str
    """The runtime's name, for messages."""
    inputs: Mapping[str, TensorSpec]
    batch: BatchRange
    """The batch sizes that the model takes. The pipeline fills batches of `opt`."""
    allocate: Callable[[int], Arrays]
    """Returns new input arrays for a batch of the given size."""
    run: Callable[[Arrays], Arrays]
    """Runs the model on the leading rows of arrays from `allocate`. The next call may overwrite the results."""
    close: Callable[[], None]

    @classmethod
    def on_cpu(
        cls, where: str, inputs: Mapping[str, TensorSpec], run: Callable[[Arrays], Arrays], batch: int | None = None
    ) -> "Backend":
        """Its buffers are plain arrays, and it has nothing to close. The default `batch` is the smallest."""
        least = smallest_batch(inputs)

        def allocate(size: int) -> Arrays:
            return {name: spec.empty(size) for name, spec in inputs.items()}

        return cls(where, inputs, BatchRange(least, batch or least, batch or least), allocate, run, lambda: None)


def list_sources(images: Images) -> Iterator[Source]:
    """Yield single images: the files of a folder, the rows of an array with four axes, and the items of an iterable."""
    if isinstance(images, str | os.PathLike):
        yield from find_images(Path(images)) if os.path.isdir(images) else [images]  # noqa: PTH112 (Path raises on long names)
    elif isinstance(images, np.ndarray):
        yield from images if images.ndim == 4 else [images]
    elif isinstance(images, Image.Image):
        yield images
    elif isinstance(images, Iterable) and not isinstance(images, bytes) and not hasattr(images, "shape"):
        yield from chain.from_iterable(map(list_sources, images))
    else:
        raise InputError(f"an image is a path, a Pillow image or a NumPy array, and not {type(images).__name__}")


@dataclass(frozen=True)
class _Batch:
    buffers: Arrays
    names: list[str]
    rows: list[Future[Placement]]
    """For each image, the task that writes it into its row of the buffers."""


class Pipeline:
    """Several threads may use one pipeline, and take turns at the model. Any of them may close it at any time."""

    def __init__(self, backend: Backend, conventions: Conventions) -> None:
        self._backend, self._conventions = backend, conventions
        self._feeder = Feeder(backend.inputs, conventions.preprocessing)
        threads = min(_MAX_THREADS, os.cpu_count() or 1)
        self._decoders = ThreadPoolExecutor(threads, "detrt-decode")
        self._batches_ahead = 1 + math.ceil(threads / backend.batch.opt)
        self._free_buffers: list[Arrays] = []
        self._signature: Signature | None = None
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        """Free the backend. Any detection that is under way raises `InputError`."""
        with self._lock:
            self._closed = True
        # The buffers must outlast the threads that write to them. Tasks that have not begun now end at once.
        self._decoders.shutdown()
        with self._lock:
            self._free_buffers.clear()
            self._backend.close()

    def detect(self, images: Images, threshold: float) -> Iterator[Boxes]:
        """Yield each image's boxes, in order."""
        sources = enumerate(list_sources(images))
        is_one_frame = isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)
        pending: deque[_Batch] = deque()
        try:
            while True:
                while len(pending) < self._batches_ahead and (chunk := list(islice(sources, self._backend.batch.opt))):
                    pending.append(self._start(chunk, inline=is_one_frame))
                if not pending:
                    return
                results = self._finish(pending[0], threshold)
                self._free_buffers.append(pending.popleft().buffers)
                yield from results
        finally:
            for batch in pending:
                wait([row for row in batch.rows if not row.cancel()])
                self._free_buffers.append(batch.buffers)

    def class_count(self) -> int | None:
        """Return the number of classes, or None if the model outputs labels and nothing shows how many there are."""
        buffers, conventions = self._take_buffers(), self._conventions
        with self._lock:
            images, signature = self._run(buffers, 1)
            detections = read(images[0], signature, (1, 1), conventions)
        self._free_buffers.append(buffers)
        if detections.labels is None:
            return detections.scores.shape[1]
        return conventions.class_count or len(conventions.class_names or ()) or None

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("the detector is closed")

    def _take_buffers(self) -> Arrays:
        with self._lock:
            self._require_open()
            if self._free_buffers:
                return self._free_buffers.pop()
            buffers = self._backend.allocate(self._backend.batch.opt)
            self._feeder.clear(buffers)
            return buffers

    def _start(self, chunk: list[tuple[int, Source]], *, inline: bool) -> _Batch:
        """Begin to fill a batch. With `inline` this thread does it, which is faster when nothing can overlap."""
        buffers = self._take_buffers()
        names = [os.fspath(s) if isinstance(s, str | os.PathLike) else f"image {number}" for number, s in chunk]

        def fill(row: int) -> Placement:
            self._require_open()
            return self._feeder.fill(
                buffers, row, read_image(chunk[row][1], names[row], self._conventions.preprocessing.bits)
            )

        with self._lock:  # Holding the lock keeps `close` from stopping the threads or freeing the buffers meanwhile.
            self._require_open()
            if not inline:
                return _Batch(buffers, names, [self._decoders.submit(fill, row) for row in range(len(chunk))])
            only_row: Future[Placement] = Future()
            try:
                only_row.set_result(fill(0))
            except InputError as error:
                only_row.set_exception(error)
            return _Batch(buffers, names, [only_row])

    def _run(self, buffers: Arrays, image_count: int) -> tuple[list[Arrays], Signature]:
        """Run the model, and return the outputs that hold each image's detections. The caller holds the lock."""
        self._require_open()
        batch = max(image_count, self._backend.batch.min)
        outputs = self._backend.run({name: array[:batch] for name, array in buffers.items()})
        self._signature = self._signature or recognize(outputs, self._conventions)
        return split_images(outputs, self._signature, batch), self._signature

    def _finish(self, batch: _Batch, threshold: float) -> list[Boxes]:
        """Wait for a batch's images and run it. The outputs for an image that could not be read are dropped."""
        errors = [row.exception() for row in batch.rows]
        results = []
        with self._lock:
            images, signature = self._run(batch.buffers, len(batch.rows))
            for row, (name, error) in enumerate(zip(batch.names, errors, strict=True)):
                if isinstance(error, InputError):
                    results.append(Boxes(name, error=str(error)))
                else:
                    placement = batch.rows[row].result()
                    results.append(decode(name, images[row], placement, signature, self._conventions, threshold))
        return results
