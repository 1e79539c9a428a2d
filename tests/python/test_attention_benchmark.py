"""The kernel benchmark, rehearsed on the CPU."""

import ast
import json
import sys
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from benchmarks.attention import cuda_graph, recording
from benchmarks.attention.__main__ import main
from benchmarks.attention.contender import Contender, block_sizes
from benchmarks.attention.measure import measure
from benchmarks.attention.problems import Problem, deformable_attention, sampling_locations
from benchmarks.attention.results import Case, Entry, Results
from benchmarks.attention.shapes import SHAPES, Shape
from benchmarks.attention.targets import evaluate_targets
from benchmarks.attention.timing import RehearsalTimer
from benchmarks.scenes import annotated_scenes
from conftest import ROOT
from native import built_library

ONE_CASE = ["--shape", "rtdetr-640", "--batch", "2", "--dtype", "fp16", "--pattern", "clustered"]
EXTRA_CONTENDERS = """
from benchmarks.attention.contender import Contender, Missing

def answer(problem, factor=1):
    return (problem.expected * factor).to(problem.value.dtype)

def absent(problem, mode):
    raise Missing("not here")

def tuned(problem, mode):
    return {"crashes": lambda: 1 / 0, "wrong": lambda: answer(problem, 2), "right": lambda: answer(problem)}

CONTENDERS = [
    Contender("tuned", tuned),
    Contender("rough", lambda problem, mode: {"": lambda: answer(problem, 1.02)}),
    Contender("doubled", lambda problem, mode: {"": lambda: answer(problem, 2)}),
    Contender("nan", lambda problem, mode: {"": lambda: answer(problem, float("nan"))}),
    Contender("misshapen", lambda problem, mode: {"": lambda: answer(problem)[:1]}),
    Contender("absent", absent),
]
"""


@pytest.fixture
def rehearse(native_build, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.attention.instructions.count_all", lambda *_: {})
    library = built_library(native_build, "libdetrt_kernels_cpu.so")

    def run(*arguments):
        options = ["--rehearse", "--library", library, "--output", tmp_path, "--peers", tmp_path, *arguments]
        done = CliRunner().invoke(main, list(map(str, options)), catch_exceptions=False)
        file = tmp_path / "attention.json"
        cases = json.loads(file.read_text())["cases"] if file.exists() else []
        statuses = {}
        for entry in (entry for case in cases for entry in case["entries"]):
            statuses.setdefault(entry["contender"], set()).add(entry["status"])
        return SimpleNamespace(status=done.exit_code, text=done.output, cases=cases, statuses=statuses)

    with torch.compiler.set_stance("force_eager"):
        yield run


@pytest.mark.parametrize(("dtype", "shapes"), [("fp16", list(SHAPES)), ("fp32", ["rtdetr-640", "rfdetr"])])
def test_all_that_runs_on_the_cpu_is_right(rehearse, tmp_path, dtype, shapes):
    run = rehearse("--batch", 2, "--pattern", "clustered", "--dtype", dtype, *(f"--shape={name}" for name in shapes))
    assert (run.status, len(run.cases)) == (0, len(shapes))
    assert run.statuses["detrt"] == {"ok"}
    assert run.statuses["detrt-other"] == {"ok", "unsupported"}
    assert run.statuses["grid_sample"] | run.statuses["compiled-gather"] <= {"ok", "imprecise"}
    for peer in ("flash-deform-attn", "deformops-cuda", "deformops-triton", "mmcv", "nvidia-plugin"):
        assert run.statuses[peer] == {"missing"}
        assert peer in run.text
    assert "these times mean nothing" in run.text
    assert min(Image.open(tmp_path / "attention.png").size) > 400


def test_samples_where_a_trained_decoder_does(rehearse, demo_onnx, tmp_path):
    annotated_scenes(tmp_path, 2)
    file = tmp_path / "locations.pt"
    assert CliRunner().invoke(recording.main, [str(demo_onnx), str(tmp_path), "-o", str(file)]).exit_code == 0
    recorded = recording.load(file, torch.device("cpu"))
    problem = Problem(SHAPES["rtdetr-640"], 3, recorded, torch.float32, torch.device("cpu"))
    box, step = recorded.boxes[0, 7], recorded.steps[0, 7, 1, 2]
    locations = sampling_locations(problem.offsets, problem.reference, problem.scales)
    torch.testing.assert_close(locations[2, 7, 1, 2], box[:2] + step * box[2:])

    run = rehearse(*ONE_CASE, "--shape", "deformable-encoder", "--only", "detrt", "--locations", file)
    assert [case["shape"] for case in run.cases if case["pattern"] == "trained"] == ["rtdetr-640"]
    assert run.statuses == {"detrt": {"ok"}}


def test_further_contenders_are_checked_before_they_are_timed(rehearse, tmp_path):
    (tmp_path / "further.py").write_text(EXTRA_CONTENDERS)
    run = rehearse(*ONE_CASE, "--contenders", tmp_path / "further.py")
    expected = {"tuned": "ok", "rough": "imprecise", "doubled": "wrong", "nan": "wrong"}
    expected |= {"misshapen": "failed", "absent": "missing"}
    assert {name: run.statuses[name] for name in expected} == {name: {status} for name, status in expected.items()}
    entries = run.cases[0]["entries"]
    assert {entry["note"] for entry in entries if entry["contender"] == "tuned"} == {"right"}
    assert all((entry["warm"] is not None) == (entry["status"] in ("ok", "imprecise")) for entry in entries)


def test_fails_if_our_kernel_is_half_a_pixel_off(rehearse, monkeypatch):
    def shifted(offsets, reference, scales):
        return sampling_locations(offsets, reference, scales) + 0.5 / 8

    monkeypatch.setattr("benchmarks.attention.problems.sampling_locations", shifted)
    run = rehearse(*ONE_CASE, "--only", "detrt")
    assert (run.status, run.statuses) == (1, {"detrt": {"wrong"}})


class DeferringTimer(RehearsalTimer):
    """Treats steps as a CUDA graph treats kernels: a step queued during a capture runs only in the replay."""

    def __init__(self):
        self.captured_steps = None
        self.timed = False

    def queue(self, step):
        if self.captured_steps is None:
            step()
        else:
            self.captured_steps.append(step)

    def capture(self, run):
        steps = self.captured_steps = []
        output = run()
        self.captured_steps = None
        return lambda: [step() for step in steps], output

    def warm(self, work):
        self.timed = True
        return 1.0

    cold = warm


@pytest.fixture
def small_problem():
    return Problem(SHAPES["rtdetr-640"].shrunk(), 1, "clustered", torch.float32, torch.device("cpu"))


@pytest.mark.parametrize("escaped", ["", "locations", "weights", "attention", "locations weights attention"])
def test_work_that_escapes_the_capture_is_wrong_and_never_timed(small_problem, escaped):
    problem, timer = small_problem, DeferringTimer()

    def run():
        locations, weights = torch.zeros_like(problem.offsets), torch.zeros_like(problem.logits)
        output = torch.zeros(problem.expected.shape)
        levels, points = problem.shape.levels, problem.shape.points
        steps = {
            "locations": lambda: locations.copy_(
                sampling_locations(problem.offsets, problem.reference, problem.scales)
            ),
            "weights": lambda: weights.copy_(problem.logits.softmax(-1)),
            "attention": lambda: output.copy_(deformable_attention(problem.value, levels, locations, weights, points)),
        }
        for name, step in steps.items():
            if name in escaped.split():
                step()
            else:
                timer.queue(step)
        return output

    entry = measure(Contender("three steps", lambda *_: {"": run}), "raw", problem, timer)
    assert (entry.status, timer.timed) == (("wrong", False) if escaped else ("ok", True))
    assert ("escaped the graph's capture" in entry.note) == bool(escaped)


def test_an_answer_computed_beforehand_is_wrong(small_problem):
    answer = small_problem.expected.float()
    entry = measure(Contender("cached", lambda *_: {"": lambda: answer}), "raw", small_problem, DeferringTimer())
    assert (entry.status, entry.error, entry.warm) == ("wrong", None, None)


def test_a_failed_capture_restores_the_inputs(small_problem):
    inputs = small_problem.value, small_problem.offsets, small_problem.logits
    originals, timer = [tensor.clone() for tensor in inputs], DeferringTimer()

    def run():
        if timer.captured_steps is not None:
            raise RuntimeError("not permitted while capturing")
        return small_problem.expected.float()

    entry = measure(Contender("synchronizes", lambda *_: {"": run}), "raw", small_problem, timer)
    assert (entry.status, entry.note) == ("failed", "not permitted while capturing")
    assert all(map(torch.equal, inputs, originals))


@pytest.fixture(params=["leaks the pool", "leaks the pool and has the older binding", "cleans up itself"])
def fake_cuda(request, monkeypatch):
    """Models the bookkeeping in torch's CUDAGraph.cpp, with and without the leak in `capture_end`."""
    state = SimpleNamespace(invalidated=False, generator_capturing=False, allocating=set(), pools=set())

    def end_allocation(device, pool):
        if pool not in state.allocating:
            raise RuntimeError("not recording to this pool")
        state.allocating.remove(pool)

    class Graph:
        def capture_begin(self, pool=None):
            self.pool = pool or object()
            state.invalidated, state.generator_capturing = False, True
            state.allocating.add(self.pool)
            state.pools.add(self.pool)

        def capture_end(self):
            if not state.invalidated or request.param == "cleans up itself":
                end_allocation(0, self.pool)
                state.pools.remove(self.pool)  # A real graph does this when it is destroyed.
            if state.invalidated:
                raise RuntimeError("the capture was invalidated")
            state.generator_capturing = False

    for name in ("synchronize", "empty_cache", "_sleep", "current_device"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
    monkeypatch.delattr(torch._C, "_cuda_endAllocateToPool", raising=False)
    binding = "_cuda_endAllocateCurrentStreamToPool" if "older" in request.param else "_cuda_endAllocateToPool"
    monkeypatch.setattr(torch._C, binding, end_allocation, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_releasePool", lambda device, pool: state.pools.remove(pool), raising=False)
    monkeypatch.setattr(cuda_graph, "_failed_graphs", [])
    return state


@pytest.mark.parametrize(("invalidates", "raises"), [(True, True), (True, False), (False, True)])
def test_a_failed_capture_names_its_cause_and_leaves_nothing_under_way(fake_cuda, invalidates, raises):
    def work():
        fake_cuda.invalidated = invalidates
        if raises:
            raise RuntimeError("the work's own error")

    with pytest.raises(RuntimeError, match="the work's own error" if raises else "the capture was invalidated"):
        cuda_graph.capture(work)
    assert (fake_cuda.allocating, fake_cuda.pools, fake_cuda.generator_capturing) == (set(), set(), False)
    assert cuda_graph.capture(lambda: "output")[1] == "output"


def test_imports_only_what_a_plain_gpu_machine_has():
    """Optional packages, such as TensorRT and the peers, must be imported inside the functions that need them."""
    imported = set()
    for file in (ROOT / "benchmarks" / "attention").glob("*.py"):
        for statement in ast.parse(file.read_text()).body:
            if isinstance(statement, ast.Import):
                imported.update(alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                imported.add(statement.module)
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert packages == {"benchmarks", "click", "detrt", "matplotlib", "rich", "torch"}


def test_shows_what_the_time_limit_left_out(rehearse):
    run = rehearse(*ONE_CASE, "--minutes", 0, "--only", "detrt", "--only", "mmcv")
    assert run.statuses == {"detrt": {"skipped"}, "mmcv": {"skipped"}}


def test_refuses_bad_input(rehearse, tmp_path):
    (tmp_path / "empty.py").touch()
    for arguments, message in [
        (("--only", "nobody"), "--only one of them: detrt,"),
        (("--contenders", tmp_path / "empty.py"), "gives no list CONTENDERS"),
        (("--locations", tmp_path / "empty.py"), "is not a recording of locations"),
    ]:
        run = rehearse(*arguments)
        assert run.status == 2
        assert message in run.text


def test_says_that_it_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    done = CliRunner().invoke(main, [])
    assert (done.exit_code, done.output) == (3, "Error: torch sees no GPU; --rehearse runs on the CPU\n")


@pytest.mark.parametrize(
    ("pattern", "least", "most"), [("clustered", 0.85, 1), ("uniform", 0.99, 1), ("outside", 0.1, 0.12)]
)
def test_patterns_put_their_share_of_points_inside(pattern, least, most):
    problem = Problem(SHAPES["dfine-n"], 1, pattern, torch.float16, torch.device("cpu"))
    locations = sampling_locations(problem.offsets, problem.reference, problem.scales)
    assert least <= ((locations >= 0) & (locations <= 1)).all(-1).float().mean() <= most


def test_the_floor_counts_each_sampled_head_of_a_token_once():
    problem = Problem(
        Shape(((4, 4),), (2,), heads=2, decoder_queries=3), 1, "clustered", torch.float32, torch.device("cpu")
    )
    problem.offsets.zero_()
    problem.reference.fill_(0.5)
    values, others, output = 4 * 2 * 32, 3 * (2 * 2 * 3 + 4), 3 * 2 * 32
    assert problem.minimum_traffic() == 4 * (values + others + output)


def test_block_sizes_divide_the_work():
    problem = Problem(SHAPES["dfine-n"], 1, "uniform", torch.float16, torch.device("cpu"))
    assert block_sizes(problem, 8) == [64, 96, 240, 480]


def test_judges_targets_by_the_fastest_peer_and_the_floor():
    def case(batch, floor, **times):
        entries = [Entry(name, name != "detrt", "raw", "ok", "", 2e-4, time, time) for name, time in times.items()]
        return Case("rtdetr-640", batch, "uniform", "fp16", floor, entries)

    cases = [case(1, 1, detrt=4, mmcv=8, grid_sample=40), case(32, 30, detrt=40, mmcv=20, grid_sample=400)]
    results = Results("a GPU", False, "", "", {"warm": 1, "cold": 2}, 1000, {}, [], cases)
    found = {
        target.measure: (target.figure and round(target.figure, 3), target.met) for target in evaluate_targets(results)
    }
    expected = {
        "Against the fastest peer, cold: geometric mean": (1, False),
        "Against the fastest peer, cold: the same, a case near its floor counting as met": (2, True),
        "Against the fastest peer, cold: worst fp16 case": (0.5, False),
        "Against the fastest peer, cold: worst fp32 case": (None, None),
        "Against grid_sample, warm: geometric mean": (10, True),
        "Against nvidia-plugin, warm: geometric mean": (None, None),
        "Decoders at batch 1, warm: most µs over an empty kernel": (3, False),
        "Batch 32, cold: most times the memory floor": (1.333, True),
    }
    assert {measure: found[measure] for measure in expected} == expected
