"""Running a model over many images, while threads decode the next ones straight into its input buffers."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import ChannelOrder, Conventions, Signature
from detrt.detection.backend import Backend, GpuAccess
from detrt.detection.boxes import Boxes, decode
from detrt.detection.feeding import Feeder, Placement
from detrt.detection.frames import FrameFeeder
from detrt.detection.images import read_image
from detrt.detection.intake import Images, Intake, Supply
from detrt.detection.masks import find_masks
from detrt.detection.picture import Picture
from detrt.detection.signatures import read, recognize, split_images
from detrt.device_array import DeviceArray
from detrt.errors import InputError
from detrt.tensors import Arrays

_MAX_THREADS = 8


@dataclass(frozen=True)
class Reading:
    """How one call reads its images."""

    channels: ChannelOrder = "rgb"
    """This is the order of the colours in arrays."""
    is_live: bool = False
    """Whether an iterator's frames may be dropped."""
    fills_batches: bool = False
    """Whether an iterator is read in the caller's thread, which then waits for full batches."""

    def __post_init__(self) -> None:
        if self.channels not in get_args(ChannelOrder):
            raise InputError(f"channels must be 'rgb' or 'bgr', not {self.channels!r}")


class Result(NamedTuple):
    picture: Picture
    boxes: Boxes


class _ImageOutputs(NamedTuple):
    detections: Arrays
    masks: NDArray[Any] | None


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
        self._backend, self._conventions = backend, conventions
        in_graph, frames = conventions.in_graph, conventions.frames
        self._frames = FrameFeeder(next(iter(backend.inputs)), in_graph, frames) if in_graph and frames else None
        self._feeder = self._frames or Feeder(backend.inputs, conventions.preprocessing)
        threads = min(_MAX_THREADS, os.cpu_count() or 1)
        self._decoders = ThreadPoolExecutor(threads, "detrt-decode")
        self._batches_ahead = 1 + math.ceil(threads / backend.batch.opt)
        self._free_buffers: list[Arrays] = []
        self._signature: Signature | None = None
        self._masks: str | None = None
        # Ctrl-C can arrive just as a `with` takes the lock, and leave it held. That thread must still be able to close.
        self._lock = threading.RLock()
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
        intake = Intake(self._backend.batch.opt, self._view_gpu_array, order, reading.channels, reading.is_live)
        with closing(intake.supplies(images, fills_batches=reading.fills_batches)) as supplies:
            for supply in supplies:
                yield from self._empty(supply, threshold)

    def _empty(self, supply: Supply, threshold: float) -> Iterator[Result]:
        pending: deque[_Batch] = deque()
        try:
            while True:
                self._require_open()
                while self._can_start_another(pending):
                    pictures = supply.take(self._backend.batch.opt, is_idle=not pending)
                    if pictures is None and not pending:
                        return
                    if not pictures:
                        break
                    pending.append(self._start(pictures, is_idle=not pending))
                if pending:
                    results = self._finish(pending[0], threshold)
                    self._free_buffers.append(pending.popleft().buffers)
                    yield from results
        finally:
            for batch in pending:
                wait([row for row in batch.rows if not row.cancel()])
                self._free_buffers.append(batch.buffers)

    def _can_start_another(self, pending: deque[_Batch]) -> bool:
        """A live frame that waited behind others would be stale by the time it ran."""
        return not pending or (len(pending) < self._batches_ahead and not pending[-1].pictures[0].is_live)

    def read_image(self, picture: Picture) -> Image.Image:
        source = picture.source
        if source is None:
            raise InputError(picture.error)
        if isinstance(source, DeviceArray):
            with self._lock:
                source = self._gpu().to_host(source)
        return read_image(source, picture.name, self._conventions.preprocessing.bits)

    def class_count(self) -> int | None:
        """Return the number of classes, or None if the model outputs labels and nothing shows how many there are."""
        buffers, conventions = self._take_buffers(), self._conventions
        with self._lock:
            images, signature = self._run(_Batch(buffers, []))
            detections = read(images[0].detections, signature, (1, 1), conventions)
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

    def _gpu(self) -> GpuAccess:
        self._require_open()
        if self._backend.gpu is None:
            raise InputError(f"{self._backend.where} takes no GPU arrays: build an engine, or copy them to the host")
        return self._backend.gpu

    def _view_gpu_array(self, array: object) -> DeviceArray:
        with self._lock:
            return self._gpu().view(array)

    def _start(self, pictures: list[Picture], *, is_idle: bool) -> _Batch:
        """Begin to fill a batch. A lone frame is filled in this thread, which is faster when nothing can overlap."""
        batch = _Batch(self._take_buffers(), pictures)
        is_lone_frame = is_idle and len(pictures) == 1 and not isinstance(pictures[0].source, str | os.PathLike)
        with self._lock:  # Holding the lock keeps `close` from stopping the threads or freeing the buffers meanwhile.
            self._require_open()
            for row, picture in enumerate(pictures):
                if isinstance(picture.source, DeviceArray):
                    self._route_gpu_array(batch, row, picture.source)
                is_inline = is_lone_frame or row in batch.on_gpu
                fill = partial(self._fill, batch, row)
                batch.rows.append(_call_now(fill) if is_inline else self._decoders.submit(fill))
        return batch

    def _route_gpu_array(self, batch: _Batch, row: int, array: DeviceArray) -> None:
        """Leave a frame on the GPU if the engine takes it as it is, and otherwise bring it to the host."""
        frames, gpu = self._frames, self._gpu()
        if frames and frames.takes_as_it_is(array) and gpu.can_copy(ordered := frames.in_graph_order(array)):
            batch.on_gpu[row] = ordered
        else:
            batch.pictures[row] = replace(batch.pictures[row], source=gpu.to_host(array))

    def _fill(self, batch: _Batch, row: int) -> Placement:
        self._require_open()
        picture, frames = batch.pictures[row], self._frames
        if frames and row in batch.on_gpu:
            return frames.placement
        if frames and isinstance(picture.source, np.ndarray) and frames.takes_as_it_is(picture.source):
            return frames.copy(batch.buffers, row, picture.source)
        return self._feeder.fill(batch.buffers, row, self.read_image(picture))

    def _run(self, batch: _Batch) -> tuple[list[_ImageOutputs], Signature]:
        """Run the model, and return each image's outputs. The caller holds the lock."""
        self._require_open()
        size = max(len(batch.pictures), self._backend.batch.min)
        inputs = {name: array[:size] for name, array in batch.buffers.items()}
        outputs = self._gpu().run(inputs, batch.on_gpu) if batch.on_gpu else self._backend.run(inputs)
        if self._signature is None:
            self._signature = recognize(outputs, self._conventions)
            self._masks = find_masks({name: array.shape for name, array in outputs.items()}, self._signature)
        images = enumerate(split_images(outputs, self._signature, size))
        masks = outputs[self._masks] if self._masks else None
        return [_ImageOutputs(found, None if masks is None else masks[row]) for row, found in images], self._signature

    def _finish(self, batch: _Batch, threshold: float) -> list[Result]:
        """Wait for a batch's images and run it. The outputs for an image that could not be read are dropped."""
        errors = [row.exception() for row in batch.rows]
        results = []
        with self._lock:
            images, signature = self._run(batch)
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
