"""Running a model over many images, while threads decode the next ones straight into its input buffers."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from detrt.conventions import Conventions
from detrt.detection.backend import Backend
from detrt.detection.boxes import Boxes, decode
from detrt.detection.feeding import Feeder, Placement
from detrt.detection.frames import FrameFeeder
from detrt.detection.images import read_image
from detrt.detection.intake import Images, Intake, Reading, Supply
from detrt.detection.picture import Picture
from detrt.detection.shared_backend import SharedBackend
from detrt.detection.signatures import read
from detrt.device_array import DeviceArray
from detrt.errors import InputError
from detrt.tensors import Arrays

_MAX_THREADS = 8


class Result(NamedTuple):
    picture: Picture
    boxes: Boxes


@dataclass(frozen=True)
class _Batch:
    buffers: Arrays
    pictures: list[Picture]
    rows: list[Future[Placement]] = field(default_factory=list)
    """For each picture, the task that writes it into its row of the buffers."""
    on_gpu: dict[int, DeviceArray] = field(default_factory=dict)
    """These rows are copied within the GPU, and are not in the buffers."""


class Pipeline:
    """Several threads may use one pipeline, and take turns at the model. Any of them may close it at any time."""

    def __init__(self, backend: Backend, conventions: Conventions) -> None:
        self._batch_size, self._conventions = backend.batch.opt, conventions
        in_graph, frames = conventions.in_graph, conventions.frames
        self._frames = FrameFeeder(next(iter(backend.inputs)), in_graph, frames) if in_graph and frames else None
        self._feeder = self._frames or Feeder(backend.inputs, conventions.preprocessing)
        threads = min(_MAX_THREADS, os.cpu_count() or 1)
        self._decoders = ThreadPoolExecutor(threads, "detrt-decode")
        self._batches_ahead = 1 + math.ceil(threads / backend.batch.opt)
        self._model = SharedBackend(backend, conventions, self._feeder.clear)

    def close(self) -> None:
        """Free the backend. Any detection that is under way raises `InputError`."""
        self._model.close(self._decoders.shutdown)  # Tasks that have not begun end at once.

    def detect(self, images: Images, threshold: float, reading: Reading | None = None) -> Generator[Boxes, None, None]:
        """Yield each image's boxes, in order."""
        with closing(self.results(images, threshold, reading)) as results:
            yield from (result.boxes for result in results)

    def results(
        self, images: Images, threshold: float, reading: Reading | None = None
    ) -> Generator[Result, None, None]:
        """Yield each picture with its boxes, as soon as they are found."""
        reading, frames = reading or Reading(), self._conventions.frames
        order = frames.channels if frames else "rgb"
        intake = Intake(self._batch_size, self._model.view_gpu_array, order, reading)
        with closing(intake.supplies(images)) as supplies:
            for supply in supplies:
                yield from self._empty(supply, threshold)

    def _empty(self, supply: Supply, threshold: float) -> Iterator[Result]:
        pending: deque[_Batch] = deque()
        try:
            while True:
                self._model.require_open()
                while self._can_start_another(pending):
                    pictures = supply.take(self._batch_size, is_idle=not pending)
                    if pictures is None and not pending:
                        return
                    if not pictures:
                        break
                    pending.append(self._start(pictures, is_idle=not pending))
                if pending:
                    results = self._finish(pending[0], threshold)
                    self._model.give_back(pending.popleft().buffers)
                    yield from results
        finally:
            for batch in pending:
                wait([row for row in batch.rows if not row.cancel()])
                self._model.give_back(batch.buffers)

    def _can_start_another(self, pending: deque[_Batch]) -> bool:
        """A live frame that waited behind others would be stale by the time it ran."""
        return not pending or (len(pending) < self._batches_ahead and not pending[-1].pictures[0].is_live)

    def read_image(self, picture: Picture) -> Image.Image:
        source = picture.source
        if source is None:
            raise InputError(picture.error)
        if isinstance(source, DeviceArray):
            source = self._model.to_host(source)
        return read_image(source, picture.name, self._conventions.preprocessing.bits)

    def class_count(self) -> int | None:
        """Return the number of classes, or None if the model outputs labels and nothing shows how many there are."""
        buffers, conventions = self._model.take_buffers(), self._conventions
        with self._model.lock:
            images, signature = self._model.run(buffers, 0, {})
            detections = read(images[0].detections, signature, (1, 1), conventions)
        self._model.give_back(buffers)
        if detections.labels is None:
            return detections.scores.shape[1]
        return conventions.class_count or len(conventions.class_names or ()) or None

    def _start(self, pictures: list[Picture], *, is_idle: bool) -> _Batch:
        """Begin to fill a batch. A lone frame is filled in this thread, which is faster when nothing can overlap."""
        batch = _Batch(self._model.take_buffers(), pictures)
        is_lone_frame = is_idle and len(pictures) == 1 and not isinstance(pictures[0].source, str | os.PathLike)
        # Holding the lock keeps `close` from stopping the threads or freeing the buffers meanwhile.
        with self._model.lock:
            self._model.require_open()
            for row, picture in enumerate(pictures):
                if isinstance(picture.source, DeviceArray):
                    self._route_gpu_array(batch, row, picture.source)
                is_inline = is_lone_frame or row in batch.on_gpu
                fill = partial(self._fill, batch, row)
                batch.rows.append(_call_now(fill) if is_inline else self._decoders.submit(fill))
        return batch

    def _route_gpu_array(self, batch: _Batch, row: int, array: DeviceArray) -> None:
        """Leave a frame on the GPU if the engine takes it as it is, and otherwise bring it to the host."""
        frames, gpu = self._frames, self._model.gpu()
        if frames and frames.takes_as_it_is(array) and gpu.can_copy(ordered := frames.in_graph_order(array)):
            batch.on_gpu[row] = ordered
        else:
            batch.pictures[row] = replace(batch.pictures[row], source=gpu.to_host(array))

    def _fill(self, batch: _Batch, row: int) -> Placement:
        self._model.require_open()
        picture, frames = batch.pictures[row], self._frames
        if frames and row in batch.on_gpu:
            return frames.placement
        if frames and isinstance(picture.source, np.ndarray) and frames.takes_as_it_is(picture.source):
            return frames.copy(batch.buffers, row, picture.source)
        return self._feeder.fill(batch.buffers, row, self.read_image(picture))

    def _finish(self, batch: _Batch, threshold: float) -> list[Result]:
        """Wait for a batch's images and run it. The outputs for an image that could not be read are dropped."""
        errors = [row.exception() for row in batch.rows]
        results = []
        with self._model.lock:
            images, signature = self._model.run(batch.buffers, len(batch.pictures), batch.on_gpu)
            for picture, (outputs, masks), row, error in zip(batch.pictures, images, batch.rows, errors, strict=False):
                if isinstance(error, InputError):
                    boxes = Boxes(picture.name, error=str(error))
                else:
                    boxes = decode(picture.name, outputs, row.result(), signature, self._conventions, threshold, masks)
                if picture.frame is not None or picture.dropped:
                    boxes = replace(boxes, frame=picture.frame, time=picture.time, dropped=picture.dropped)
                results.append(Result(picture, boxes))
        return results


def _call_now(fill: Callable[[], Placement]) -> Future[Placement]:
    done: Future[Placement] = Future()
    try:
        done.set_result(fill())
    except InputError as error:
        done.set_exception(error)
    return done
