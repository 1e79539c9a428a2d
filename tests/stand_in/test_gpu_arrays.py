"""Frames that lie on the GPU, offered by DLPack and by the CUDA array interface."""

import ctypes
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from detrt import InputError
from detrt.conventions import Conventions, Frames, InGraph, Preprocessing, Signature
from detrt.detection.intake import Reading
from detrt.detection.pipeline import Pipeline
from detrt.shapes import BatchRange
from detrt.tensors import TensorSpec
from stand_in import driver
from stand_in.cpu_work import FunctionWork, device_array

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")

from detrt.engine import cuda
from detrt.engine.backend import session_backend
from detrt.engine.session import Session

SIZE, BATCH = (12, 20), 3
INPUTS = {"images": TensorSpec("uint8", (None, *SIZE, 3))}
SIGNATURE = Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy", frame=SIZE[::-1])
FRAMES = np.random.default_rng(0).integers(0, 255, (BATCH, *SIZE, 3), np.uint8)
DLPACK_CUDA = 2


@pytest.fixture(params=["rgb", "bgr"])
def detector(request, monkeypatch):
    """Its engine keeps each batch that it gets, in RGB order. The sizes of all copies to the host are kept too."""
    batches, downloads = [], []

    def keep(feeds):
        batches.append(feeds["images"][..., :: 1 if request.param == "rgb" else -1].copy())
        rows = np.ones((len(feeds["images"]), 1), np.float32)
        return {"labels": rows, "boxes": np.tile(rows[..., None], 4), "scores": rows}

    download = cuda.Stream.download
    monkeypatch.setattr(cuda.Stream, "download", lambda *given: downloads.append(given[1].nbytes) or download(*given))
    in_graph = InGraph(Preprocessing(), (8, 8), Frames(SIZE, request.param))
    backend = session_backend(Session(FunctionWork(INPUTS, keep), BATCH), "", INPUTS, BatchRange(1, BATCH, BATCH))
    with closing(Pipeline(backend, Conventions(signature=SIGNATURE, in_graph=in_graph))) as pipeline:

        def run(frames, channels="rgb"):
            batches.clear()
            results = list(pipeline.detect(frames, 0.5, Reading(channels)))
            return SimpleNamespace(results=results, batches=list(batches), used_host=max(downloads) >= 16 * BATCH + 1)

        yield run


@pytest.fixture
def producer():
    with cuda.on_gpu():
        stream = cuda.Stream()
    yield stream
    stream.close()


def on_gpu(stream, values, gap=0):
    """Return an array in device memory, whose values are written only once the stream has run."""
    shape = (*values.shape[:-2], values.shape[-2] + gap, values.shape[-1])
    with cuda.on_gpu():
        memory = device_array(stream.device_memory(np.prod(shape) * values.itemsize), shape, values.dtype)
        array = memory[..., : values.shape[-2], :]
        driver.launch(stream.handle, lambda: np.copyto(array, values))
    return array


def by_array_interface(array, stream):
    return SimpleNamespace(__cuda_array_interface__=array.__array_interface__ | {"version": 3, "stream": stream.handle})


class ByDLPack:
    """NumPy writes the capsule, and only its device is changed."""

    def __init__(self, array, stream, device=0):
        self._array, self._stream, self._device = array, stream, (DLPACK_CUDA, device)

    def __dlpack_device__(self):
        return self._device

    def __dlpack__(self, *, stream, **_):
        self._stream.record(event := self._stream.event())
        cuda.call(cuda.driver.cuStreamWaitEvent, stream, event, 0)
        capsule = self._array.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))[:] = self._device
        return capsule


@pytest.mark.parametrize("offer", [by_array_interface, ByDLPack])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_frames_stay_on_the_gpu_and_wait_for_their_producer(detector, producer, offer, channels):
    frames = FRAMES[..., :: 1 if channels == "rgb" else -1]
    planes = np.moveaxis(on_gpu(producer, np.moveaxis(frames[1], -1, 0)), 0, -1)
    mixed = [offer(on_gpu(producer, frames[0]), producer), offer(planes, producer), np.ascontiguousarray(frames[2])]
    for given in (lambda: mixed, lambda: offer(on_gpu(producer, frames), producer)):
        seen = detector(given(), channels)
        assert [boxes.image for boxes in seen.results] == ["image 0", "image 1", "image 2"]
        assert np.array_equal(seen.batches, [FRAMES])
        assert not seen.used_host


def test_rows_with_gaps_arrive_whole_in_either_order(detector, producer):
    seen = detector(by_array_interface(on_gpu(producer, FRAMES, gap=5), producer))
    assert np.array_equal(seen.batches, [FRAMES])


@pytest.mark.parametrize("values", [FRAMES[0, :9, :7], FRAMES[0] / np.float32(255), FRAMES[0, ..., :1]])
def test_other_arrays_give_what_they_give_on_the_host(detector, producer, values):
    expected = detector(values, "bgr")
    seen = detector(ByDLPack(on_gpu(producer, values, gap=1), producer), "bgr")
    assert np.array_equal(seen.batches, expected.batches)
    assert np.array_equal(seen.results[0].xyxy, expected.results[0].xyxy)


def test_a_producer_may_write_every_frame_into_one_buffer(detector, producer):
    def frames():
        buffer = on_gpu(producer, FRAMES[0])
        for frame in FRAMES:
            with cuda.on_gpu():
                driver.launch(producer.handle, lambda frame=frame: np.copyto(buffer, frame))
            yield ByDLPack(buffer, producer)

    assert np.array_equal(np.concatenate(detector(frames()).batches), FRAMES)


def test_an_array_on_another_gpu_or_of_another_shape_is_named(detector, producer):
    with pytest.raises(InputError, match="the array is on GPU 1"):
        detector(ByDLPack(on_gpu(producer, FRAMES[0]), producer, device=1))
    (boxes,) = detector(ByDLPack(on_gpu(producer, np.moveaxis(FRAMES[0], -1, 0)), producer)).results
    assert "its shape is 3x12x20" in boxes.error
