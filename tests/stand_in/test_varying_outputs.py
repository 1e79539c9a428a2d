"""Sessions on work with an output whose size depends on the data, as one that follows NMS does."""

from contextlib import closing

import numpy as np
import pytest

from detrt import MachineError
from detrt.profiling.statistics import Trace
from detrt.tensors import TensorSpec
from stand_in import driver
from stand_in.cpu_work import VaryingWork

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")

from detrt.engine.execution import output_allocator
from detrt.engine.session import MAX_CONTEXTS, Session
from detrt.profiling.timing import Timer

MAX_BATCH, COLUMNS = MAX_CONTEXTS + 2, 100


def function(feeds):
    x = feeds["x"]
    return {"places": np.argwhere(x > 0), "sums": x.sum(1), "kept": x[x > 0]}


@pytest.fixture
def session():
    work = VaryingWork({"x": TensorSpec("float32", (None, COLUMNS))}, function, ["places", "kept"])
    with closing(Session(work, MAX_BATCH)) as opened:
        yield opened


def feeds_that_keep(session, batch, count):
    x = session.allocate(batch)["x"]
    x.flat = count - np.random.default_rng(count).permutation(x.size)
    return {"x": x}


def test_each_inference_has_its_own_sizes_and_none_is_a_graph(session):
    before = driver.graph_launches()
    repeated = [(2, count) for count in (0, 3, 150, 1, 0, 200)]
    for batch, count in [*repeated, *((batch, 90 * batch) for batch in range(1, MAX_BATCH + 1)), (1, 7)]:
        feeds = feeds_that_keep(session, batch, count)
        outputs, expected = session.run(feeds), function(feeds)
        assert (list(outputs), len(outputs["kept"])) == (list(expected), count)
        for name, array in expected.items():
            np.testing.assert_array_equal(outputs[name], array, strict=True)
    assert driver.graph_launches() == before
    assert session.graph_refusal == "the size of its output places depends on the data"


def test_buffers_that_are_large_enough_are_used_again(session):
    largest, *smaller = (feeds_that_keep(session, 1, count) for count in (60, 5, 0, 60))
    session.run(largest)
    before = driver.live_objects()
    assert [len(session.run(feeds)["kept"]) for feeds in smaller] == [5, 0, 60]
    assert driver.live_objects() == before


def test_such_work_can_be_timed(session):
    assert len(Timer(session).run(feeds_that_keep(session, 2, 9), 0, Trace()).gpu) == 10


def test_the_allocator_passes_on_sizes_and_keeps_a_failure():
    """TensorRT-RTX supplies the base class and the shape. The test makes the calls that an inference would."""
    trt = pytest.importorskip("tensorrt_rtx", reason="needs tensorrt-rtx")

    class Outputs:
        def __init__(self):
            self.shapes = {}

        def reserve(self, name, size):
            if size > 1000:
                raise MachineError(f"no memory for {name}")
            return 4096

    outputs, errors = Outputs(), []
    allocator = output_allocator(trt, outputs, errors)
    allocator.notify_shape("boxes", trt.Dims([1, 7, 4]))
    assert outputs.shapes == {"boxes": (1, 7, 4)}
    assert [allocator.reallocate_output_async("boxes", 0, size, 256, 0) for size in (112, 2000)] == [4096, 0]
    assert list(map(str, errors)) == ["no memory for boxes"]
