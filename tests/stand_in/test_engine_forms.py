"""Engines that take frames, and engines for DeepStream, from the build's own check to their boxes."""

import numpy as np
import pytest

import detrt
from stand_in.test_commands import FEW_SAMPLES, SCENES, assert_same
from stand_in.test_gpu_arrays import ByDLPack, cuda, on_gpu

FRAMES = np.stack([scene.resize((320, 180)) for scene in SCENES[:3]])
QUICK = {"precision": "fp32", "slim": False, "check": FEW_SAMPLES}


@pytest.fixture(scope="module")
def model(engines_on_the_cpu, tmp_path_factory):
    return detrt.export("demo", tmp_path_factory.mktemp("demo") / "demo.onnx").output


def test_an_engine_takes_frames_from_the_host_and_from_the_gpu(model, tmp_path):
    options = detrt.BuildOptions(frames=(180, 320), bgr=True, max_shapes={"images": (2, 180, 320, 3)}, **QUICK)
    built, expected = detrt.build(model, tmp_path / "a.engine", options), detrt.detect(model, FRAMES)
    assert (built.manifest.check.checked, built.manifest.check.passed) == ("engine", True)
    assert sum(map(len, expected)) >= 3
    with detrt.Detector(built.engine) as detector, cuda.on_gpu():
        producer = cuda.Stream()
        assert_same(detector(FRAMES), expected)
        assert_same(detector(ByDLPack(on_gpu(producer, FRAMES[..., ::-1]), producer), channels="bgr"), expected)
        ((image, _),) = detector.stream_with_images(ByDLPack(on_gpu(producer, FRAMES[0]), producer))
        assert np.array_equal(image, FRAMES[0])
        with pytest.raises(detrt.InputError, match="takes no GPU arrays"):
            detrt.detect(model, ByDLPack(on_gpu(producer, FRAMES[0]), producer))
        producer.close()


def test_an_engine_for_deepstream_is_checked_and_detects(model, tmp_path):
    built = detrt.build_for_deepstream(
        model, tmp_path, detrt.DeepStreamOptions(build=detrt.BuildOptions(**QUICK))
    ).build
    assert (built.manifest.check.checked, built.manifest.check.passed) == ("engine", True)
    assert_same(detrt.detect(built.engine, SCENES), detrt.detect(model, SCENES))
