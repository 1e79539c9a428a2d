"""The pace of `stream`: what is held back, what is dropped, and what is kept. The model only reads a frame's number."""

import threading
import tracemalloc
from collections import deque
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from detrt import InputError
from detrt.conventions import Conventions, Frames, InGraph, Preprocessing, Signature
from detrt.detection.backend import Backend
from detrt.detection.counting import counted
from detrt.detection.intake import Reading
from detrt.detection.pipeline import Pipeline
from detrt.tensors import TensorSpec

INPUTS = {"images": TensorSpec("uint8", (None, 8, 8, 3))}
SIGNATURE = Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy")
CONVENTIONS = Conventions(signature=SIGNATURE, in_graph=InGraph(Preprocessing(), (8, 8), Frames((8, 8))))
PATIENCE = 60


def frame(number):
    return np.full((8, 8, 3), number % 256, np.uint8)


def numbers(results):
    return [int(boxes.class_id[0]) for boxes in results]


@pytest.fixture
def model():
    state = SimpleNamespace(batches=deque(maxlen=100), before_each_run=lambda: None)

    def run(feeds):
        state.before_each_run()
        state.batches.append(batch := len(feeds["images"]))
        return {"labels": feeds["images"][:, 0, 0, :1], "boxes": np.ones((batch, 1, 4)), "scores": np.ones((batch, 1))}

    with closing(Pipeline(Backend.on_cpu("a test", INPUTS, run, batch=4), CONVENTIONS)) as state.pipeline:
        yield state


def test_a_result_does_not_wait_for_later_frames(model):
    answered = threading.Semaphore(0)

    def camera():
        for number in range(5):
            yield frame(number)
            assert answered.acquire(timeout=PATIENCE), "the frame was held back"

    for number, boxes in enumerate(model.pipeline.detect(camera(), 0.5)):
        assert numbers([boxes]) == [number]
        answered.release()
    assert list(model.batches) == [1] * 5


def test_a_list_fills_its_batches_and_an_iterator_loses_nothing(model):
    assert numbers(model.pipeline.detect([frame(n) for n in range(9)], 0.5)) == list(range(9))
    assert list(model.batches) == [4, 4, 1]
    assert numbers(model.pipeline.detect(map(frame, range(200)), 0.5)) == list(range(200))


def test_a_live_source_drops_its_oldest_frames_and_counts_them(model):
    running, finished = threading.Event(), threading.Event()
    model.before_each_run = lambda: (running.set(), finished.wait(PATIENCE))

    def camera():
        yield frame(0)
        running.wait(PATIENCE)
        yield from map(frame, range(1, 50))
        finished.set()

    results = list(model.pipeline.detect(camera(), 0.5, Reading(is_live=True)))
    assert numbers(results) == [0, 46, 47, 48, 49]
    assert [boxes.dropped for boxes in results] == [0, 45, 45, 45, 45]


def test_a_source_that_fails_keeps_its_results_and_raises_its_own_error(model):
    def camera():
        yield from map(frame, range(6))
        raise ConnectionError("unplugged")

    results = []
    with pytest.raises(ConnectionError, match="unplugged"):
        results.extend(model.pipeline.detect(camera(), 0.5))
    assert numbers(results) == list(range(6))


def test_leaving_early_stops_the_reader_and_leaves_the_source_usable(model):
    source = (frame(number) for number in range(200))
    with closing(model.pipeline.detect(source, 0.5)) as results:
        next(results)
    assert not [thread for thread in threading.enumerate() if thread.name == "detrt-read"]
    assert len(list(source)) > 150


def test_closing_ends_a_stream_whose_source_is_silent(model):
    released = threading.Event()

    def camera():
        yield frame(0)
        released.wait(PATIENCE)

    results = model.pipeline.detect(camera(), 0.5)
    next(results)
    threading.Timer(0.05, lambda: (model.pipeline.close(), threading.Timer(0.3, released.set).start())).start()
    with pytest.raises(InputError, match="closed"):
        next(results)


def test_a_thread_that_was_interrupted_with_the_lock_can_still_close(model):
    closed = []

    def interrupted():
        with model.pipeline._model.lock:
            closed.append(model.pipeline.close())

    (thread := threading.Thread(target=interrupted, daemon=True)).start()
    thread.join(PATIENCE)
    assert closed


def test_memory_stays_flat(model):
    results = counted(model.pipeline.detect(map(frame, range(3000)), 0.5), None, "", lambda _: None, "frames")
    tracemalloc.start()
    sizes = [tracemalloc.get_traced_memory()[0] for number, _ in enumerate(results) if number in (500, 2900)]
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 100_000
