"""Closing a pipeline while another thread is detecting."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from detrt import InputError
from detrt.conventions import Conventions
from detrt.detection import pipeline as pipeline_module
from detrt.detection.backend import Backend
from detrt.detection.pipeline import Pipeline
from detrt.shapes import BatchRange
from detrt.tensors import TensorSpec

SPEC, FRAME = TensorSpec("uint8", (None, 3, 8, 8)), Image.new("RGB", (8, 8))
OUTPUTS = {"pred_logits": np.ones((4, 4, 2), np.float32), "pred_boxes": np.ones((4, 4, 4), np.float32)}


@pytest.mark.parametrize("more_images", [False, True], ids=["while it waits", "while it starts a batch"])
def test_closing_ends_a_detection_with_an_input_error_and_waits_for_the_decoder(monkeypatch, more_images):
    """The one decoding thread is held in its first image until `close` has begun to stop the threads."""
    decoding, started, stopping, events = threading.Event(), threading.Event(), threading.Event(), []

    class Decoders(ThreadPoolExecutor):
        def shutdown(self, **options):
            super().shutdown(wait=False, **options)
            stopping.set()
            super().shutdown()

    def read_image(source, name, bits):
        decoding.set()
        stopping.wait()
        events.append("decoded")
        return source

    def frames():
        yield from [FRAME] * 4
        started.set()
        if more_images:
            stopping.wait()
            yield FRAME

    monkeypatch.setattr(pipeline_module, "ThreadPoolExecutor", lambda *_: Decoders(1))
    monkeypatch.setattr(pipeline_module, "read_image", read_image)
    functions = (lambda batch: {"images": SPEC.empty(batch)}), (lambda _: OUTPUTS), (lambda: events.append("freed"))
    pipeline = Pipeline(Backend("", {"images": SPEC}, BatchRange(1, 4, 4), *functions), Conventions())
    with ThreadPoolExecutor(1) as pool:
        detection = pool.submit(list, pipeline.detect(frames(), 0.5))
        assert decoding.wait(60)
        assert started.wait(60)
        pipeline.close()
        with pytest.raises(InputError, match="the detector is closed"):
            detection.result()
    assert events == ["decoded", "freed"]
