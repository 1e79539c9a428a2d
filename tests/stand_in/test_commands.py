"""The commands that need a GPU, from end to end. TensorRT-RTX builds each engine, and ONNX Runtime runs its graph."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import pytest

import detrt
from benchmarks.scenes import annotated_scenes
from detrt import DetectOptions, Detector, RunOptions
from detrt.conventions import Conventions, Frames
from detrt.detection.resizing import preprocess
from detrt.detection.scenes import draw_scene
from detrt.engine import manifest
from detrt.graph.compile import read_network
from detrt.model.kernel_library import KernelLibrary
from detrt.parity.graph_runner import graph_function
from detrt.profiling.inputs import make_footage
from detrt.progress import silent
from detrt.tensors import TensorSpec
from stand_in import cpu_work, driver
from tests.python.kernel_in_model import run_on_gpu, with_kernel

SCENES = [draw_scene(np.random.default_rng(seed)).image for seed in range(6)]
FEW_SAMPLES = detrt.CheckOptions(samples=2)
BRIEFLY = ("--warm-up", 0, "--duration", 0.001, "--frame-size", "48x64")
INSTANT = detrt.TimingOptions(warm_up=0, duration=1e-9)


@pytest.fixture(scope="module")
def model(engines_on_the_cpu, tmp_path_factory):
    return detrt.export("demo", tmp_path_factory.mktemp("demo") / "demo.onnx").output


@pytest.fixture(scope="module")
def built(model):
    options = detrt.BuildOptions(precision="fp32", max_shapes={"images": (4, 3, 160, 160)}, check=FEW_SAMPLES)
    return detrt.build(model, model.with_name("demo.engine"), options)


@pytest.fixture(scope="module")
def expected(built):
    with Detector(built.swapped_onnx) as detector:
        results = detector(SCENES)
    assert all(len(boxes.xyxy) for boxes in results)
    return results


def command(*arguments, **environment):
    """Run a detrt command in a child process, and return its exit status and its JSON."""
    words = [sys.executable, "-m", "detrt", *map(str, arguments), "--json"]
    process = subprocess.run(words, stdout=subprocess.PIPE, env=os.environ | environment)
    return process.returncode, json.loads(process.stdout)


def assert_same(results, expected):
    for boxes, reference in zip(results, expected, strict=True):
        assert boxes.class_id.tolist() == reference.class_id.tolist()
        np.testing.assert_allclose(boxes.xyxy, reference.xyxy, atol=0.01, equal_nan=False)
        np.testing.assert_allclose(boxes.confidence, reference.confidence, atol=1e-4, equal_nan=False)


def test_a_build_on_a_gpu_checks_the_graph_and_then_the_engine_at_every_batch(built):
    for check, kind in ((built.manifest.graph_check, "graph"), (built.manifest.check, "engine")):
        assert (check.passed, check.checked, [step.batch for step in check.steps]) == (True, kind, [1, 2, 3, 4])


def test_polygraphy_compares_a_checkpoint_with_an_engine(built):
    polygraphy = Path(sys.executable).with_name("polygraphy")
    runners = ["--detrt-model", "demo", "--detrt-original", "--detrt-candidate", "--detrt-options=--samples 8"]
    done = subprocess.run([polygraphy, "run", built.engine, *runners], capture_output=True, text=True)
    assert (done.returncode, "0 missing, 0 extra" in done.stdout) == (0, True), done.stdout + done.stderr


def test_an_engine_is_scored_on_annotated_images(model, tmp_path):
    annotations = annotated_scenes(tmp_path, 6)
    check = detrt.CheckOptions(images=tmp_path, annotations=annotations)
    made = detrt.build(model, tmp_path / "a.engine", detrt.BuildOptions(check=check, end_to_end=True)).manifest
    assert (made.check.checked, made.check.loss.measured.images) == ("engine", 6)
    assert made.check.loss.measured.candidate >= made.check.loss.measured.original - 0.5 > 70


@pytest.mark.parametrize(("cuda_graphs", "launches"), [(True, 18), (False, 0)])
def test_a_detector_finds_what_the_graph_finds_and_replays_partial_batches(built, expected, cuda_graphs, launches):
    before = driver.graph_launches()
    with Detector(built.engine, DetectOptions(run=RunOptions(batch=4, cuda_graphs=cuda_graphs))) as detector:
        for _ in range(10):
            assert_same(detector(SCENES), expected)
    assert driver.graph_launches() - before == launches


def test_threads_share_two_detectors(built, expected):
    with Detector(built.engine) as first, Detector(built.engine) as second, ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(detector, SCENES[:count]) for count in range(1, 7) for detector in (first, second)]
        for index, call in enumerate(calls):
            assert_same(call.result(), expected[: index // 2 + 1])


def test_closing_a_detector_under_other_threads_stops_them_cleanly(built):
    """The stand-in unmaps pinned memory when it is freed, so a thread that still wrote to it would segfault."""
    with ThreadPoolExecutor(3) as pool:
        with Detector(built.engine) as detector:
            streams = [detector.stream(cycle(SCENES)) for _ in range(3)]
            assert all(len(next(stream).xyxy) for stream in streams)
            calls = [pool.submit(list, stream) for stream in streams]
        assert [repr(call.exception()) for call in calls] == ["InputError('the detector is closed')"] * 3


def test_the_gpu_check_of_detectors_passes(built):
    script = Path(__file__).parents[1] / "gpu/check_detectors.py"
    assert subprocess.run([sys.executable, script, built.engine]).returncode == 0


def test_parity_runs_the_engine_in_a_child_process_and_fails_one_that_is_wrong(built):
    status, check = command("parity", built.reference_data, built.engine)
    assert (status, check["passed"], check["checked"]) == (0, True, "engine")

    path = cpu_work.graph_of(built.engine)
    sound, faulty = path.read_bytes(), onnx.load(path)
    weight = max(faulty.graph.initializer, key=lambda tensor: np.prod(tensor.dims) * (len(tensor.dims) == 4))
    weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
    onnx.save(faulty, path)
    try:
        assert not detrt.check_parity(built.reference_data, built.engine).passed
    finally:
        path.write_bytes(sound)


def test_the_check_fails_an_engine_whose_cuda_graph_does_nothing(built, monkeypatch, tmp_path):
    """With two samples the largest batch is run only once, so the check must itself see to a graph."""
    (tmp_path / "sitecustomize.py").write_text(
        "from stand_in import cpu_work; cpu_work.run_engines_on_the_cpu()\n"
        "from detrt.engine.cuda import Stream; Stream.launch = lambda stream, graph: None\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    check = detrt.check_parity(built.reference_data, built.engine)
    assert (check.passed, [step.matched for step in check.steps]) == (False, [0] * 4)


def test_tensorrts_own_reason_is_shown_when_an_engine_does_not_load(built, monkeypatch):
    """The child process has the real loader here, which finds no real GPU."""
    monkeypatch.delenv(cpu_work.GRAPHS_FOLDER)
    status, result = command("parity", built.reference_data, built.engine)
    assert status == 4
    for words in (f"TensorRT could not load {built.engine}", "deserializeCudaEngine", "Build it on this machine"):
        assert words in result["error"]


def test_profile_times_each_batch_with_and_without_a_graph(built, tmp_path):
    before, options = driver.graph_launches(), detrt.ProfileOptions(timing=INSTANT, frame_size=(48, 64))
    profile = detrt.profile(built.engine, tmp_path / "page.html", options)
    runs = [(run.batch, run.cuda_graph, run.timing.inferences) for run in profile.runs]
    assert runs == [(batch, graph, 10) for batch in (1, 2, 4) for graph in (True, False)]
    # Each batch warms up too, and its first run is direct. Its frames then warm up, stream, and come in single calls.
    assert driver.graph_launches() - before == 3 * (9 + 10 + 3 * 10)
    assert [(rate.batch, rate.streamed_frames) for rate in profile.frame_rates] == [(1, 10), (2, 20), (4, 40)]
    assert profile.frames_per_second == max(rate.frames_per_second for rate in profile.frame_rates)
    assert [(layer.name, layer.milliseconds) for layer in profile.layers] == [(cpu_work.GraphWork.LAYER, 1.0)]
    assert profile.memory.measured == profile.memory.buffers + profile.memory.activations > 4 * 3 * 160 * 160 * 4
    assert "batch 4, CUDA graph" in (tmp_path / "page.html").read_text()


def test_the_profile_command_gives_json(built):
    status, profile = command("profile", built.engine, "--batches", 2, "--bgr", *BRIEFLY)
    assert (status, [(run["batch"], run["cuda_graph"]) for run in profile["runs"]]) == (0, [(2, True), (2, False)])
    assert next(iter(profile.items())) == ("frames_per_second", profile["frame_rates"][0]["frames_per_second"])
    assert (profile["frames"], profile["no_frame_rate"]) == ({"size": [48, 64], "channels": "bgr"}, None)


@pytest.fixture
def once(monkeypatch):
    """Give each measurement one inference, for a test that does not count them."""
    monkeypatch.setattr("detrt.profiling.timing._MIN_INFERENCES", 1)
    monkeypatch.setattr("detrt.api.profile._LAYER_INFERENCES", 1)


def test_an_engine_of_unknown_conventions_is_profiled_without_a_frame_rate(built, monkeypatch, once):
    unknown = replace(built.manifest, description=built.manifest.description.with_origin("unknown", ["resize"]))
    monkeypatch.setattr(manifest, "load", lambda _: unknown)
    profile = detrt.profile(built.engine, options=detrt.ProfileOptions(timing=INSTANT, batches=[1], frame_size=(8, 8)))
    assert (profile.frames_per_second, profile.frame_rates, len(profile.runs), len(profile.layers)) == (None, [], 2, 1)
    assert profile.no_frame_rate.startswith("the engine was built without knowing whether images are stretched")


def test_an_engine_that_takes_frames_is_always_given_its_own_as_they_are(engines_on_the_cpu, tmp_path, monkeypatch):
    tiny = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        tiny (float[1, 3, 32, 32] images) => (float[1, 3, 4] pred_logits, float[1, 3, 4] pred_boxes) {
            means = AveragePool <kernel_shape = [16, 16], strides = [16, 16]> (images)
            rows = Constant <value = int64[3] {1, 3, 4}> ()
            pred_logits = Reshape (means, rows)
            pred_boxes = Sigmoid (pred_logits)
        }
    """)
    onnx.save(tiny, path := tmp_path / "tiny.onnx")
    described = detrt.ModelOptions(scaling="0-1", scores="sigmoid", resize="stretch")
    options = detrt.BuildOptions(model=described, precision="fp32", frames=(48, 64), bgr=True, check=FEW_SAMPLES)
    engine, seen = detrt.build(path, tmp_path / "tiny.engine", options).engine, set()
    feeds = cpu_work.FunctionContext.feeds

    def note_feeds(context, shapes):
        seen.add(feeds(context, shapes)["images"].tobytes())
        return feeds(context, shapes)

    monkeypatch.setattr(cpu_work.FunctionContext, "feeds", note_feeds)
    (tmp_path / "images").mkdir()
    SCENES[0].resize((64, 48)).save(tmp_path / "images/a.png")
    profile = detrt.profile(engine, options=detrt.ProfileOptions(timing=INSTANT, images=tmp_path / "images"))
    assert (profile.frames, profile.frame_rates[0].streamed_frames) == (Frames((48, 64), "bgr"), 10)
    assert seen == {np.asarray(SCENES[0].resize((64, 48)))[..., ::-1].tobytes()}


def test_frames_are_timed_in_turns_and_an_engine_without_boxes_says_why():
    from detrt.engine.session import Session
    from detrt.profiling.contest import time_frames_in_turns

    turns, image = [], {"images": TensorSpec("float32", (None, 3, 8, 8))}

    def detector(name, inputs=image, logit=0.0, output="pred_logits"):
        def run(feeds):
            turns.append(name)
            boxes = np.full((len(feeds["images"]), 5, 4), 0.5, np.float32)
            return {output: boxes + logit, "pred_boxes": boxes}

        return resources.enter_context(closing(Session(cpu_work.FunctionWork(inputs, run), 2)))

    with ExitStack() as resources:
        sessions = {"a": detector("a"), "b": detector("b"), "nan": detector("", logit=np.nan)}
        sessions["head"] = detector("", {"images": TensorSpec("float32", (None, 16, 8, 8))})
        sessions["backbone"] = detector("", output="features")
        turns.clear()
        rates = time_frames_in_turns(sessions, make_footage(Conventions(), None, (6, 8)), 2, INSTANT, silent)
    # Each warms up with ten batches. A turn then has a stream of ten, and ten calls.
    assert "".join(turns)[20::20] == "abbaabba"
    assert [(rates[name].batch, rates[name].streamed_frames) for name in "ab"] == [(2, 80), (2, 80)]
    for name, words in {"nan": "gives NaN", "head": "not a whole detector's", "backbone": "no known family"}.items():
        assert words in rates[name]


def test_compare_checks_and_times_the_paths_that_tensorrt_rtx_can_build(model):
    status, result = command("compare", model, "--precision", "fp32", "--samples", 2, *BRIEFLY)
    timed = {path["name"]: path for path in result["contenders"] if path["timing"]}
    assert (status, list(timed)) == (0, ["stock export", "detrt portable"])
    assert all(path["check"]["passed"] and path["timing"]["inferences"] >= 40 for path in timed.values())
    assert all("takes no plugins" in path["cannot_run"] for path in result["contenders"] if not path["timing"])
    assert not [warning for warning in result["warnings"] if "without a CUDA graph" in warning]
    rates = {name: path["frame_rate"]["frames_per_second"] for name, path in timed.items()}
    assert list(result.items())[:2] == [("frames_per_second", rates), ("frames", {"size": [48, 64], "channels": "rgb"})]


def test_compare_holds_an_fp16_file_to_the_tolerances_that_build_would(model, once):
    half = onnx.load(model)
    onnx.helper.set_model_props(half, {"detrt.typed": "1"})
    onnx.save(half, path := model.with_name("typed.onnx"))
    result = detrt.compare(path, detrt.CompareOptions(precision="fp32", check=FEW_SAMPLES, timing=INSTANT))
    assert {path.check.precision for path in result.contenders if path.check} == {"fp16"}


def test_an_engine_runs_and_is_checked_without_any_onnx_library(built):
    """The stand-in's own work needs ONNX Runtime, so it is imported first, and then hidden from detrt."""
    script = f"""
import sys
import numpy as np
import onnxruntime
from stand_in import cpu_work
work = cpu_work.GraphWork(cpu_work.graph_of({str(built.engine)!r}))
from detrt.engine import execution
execution.load_engine = lambda *_: work
sys.modules.update(dict.fromkeys(["onnx", "onnx_graphsurgeon", "onnxruntime"]))
import detrt
with detrt.Detector({str(built.engine)!r}) as detector:
    assert detector(np.zeros((8, 8, 3), np.uint8))
assert detrt.check_parity({str(built.reference_data)!r}, {str(built.engine)!r}).passed
del sys.modules["onnx"], sys.modules["onnx_graphsurgeon"]  # Profiling reads the graph's stages, and never runs it.
timing = detrt.TimingOptions(warm_up=0, duration=1e-9)
assert detrt.profile({str(built.engine)!r}, options=detrt.ProfileOptions(timing=timing, batches=[1])).frame_rates
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bindings_newer_than_the_driver_are_refused_before_any_work(built, model, monkeypatch, tmp_path):
    from cuda.bindings.driver import CUDA_VERSION

    older, steps = CUDA_VERSION // 1000 - 1, []
    monkeypatch.setenv("STAND_IN_CUDA_VERSION", f"{older}060")
    for call in (lambda: Detector(built.engine), lambda: detrt.build(model, tmp_path / "a.engine", None, steps.append)):
        with pytest.raises(
            detrt.MachineError, match=rf"only CUDA {older}: run pip install 'cuda-bindings=={older}\.\*'"
        ):
            call()
    assert not [step for step in steps if step.startswith("Building")]


def test_the_kernel_runs_inside_a_model_from_device_memory(model, cpu_kernels, monkeypatch):
    """This is how the tests of trained models call the kernel where there is a GPU."""
    monkeypatch.setattr(KernelLibrary, "launch", KernelLibrary.launch)
    cpu_work.put_cpu_kernels_on_streams()
    network = read_network(detrt.swap(model, model.with_name("swapped.onnx")).output).network
    feeds = {"images": preprocess(SCENES[0], (160, 160), network.conventions.preprocessing)[None]}
    actual = with_kernel(network, partial(run_on_gpu, KernelLibrary(cpu_kernels)))(feeds)
    for name, wanted in graph_function(network)(feeds).items():
        np.testing.assert_allclose(actual[name], wanted, atol=1e-3, equal_nan=False)
