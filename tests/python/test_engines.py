"""What happens around an engine before a GPU is needed: refusals, commands and the baselines."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

import detrt
from conftest import ROOT
from detrt.cli.commands.compare import report
from detrt.cli.layout import Layout
from detrt.cli.main import cli
from detrt.conventions import Frames
from detrt.deploy.tool_commands import loading_commands
from detrt.engine import loading, manifest
from detrt.engine.manifest import AttentionPath
from detrt.graph.compile import read_network
from detrt.graph.functions import single_node_model
from detrt.graph.network import Network
from detrt.graph.operators import Attention
from detrt.graph.passes.nvidia_plugin import NVIDIA_PLUGIN, use_nvidia_plugin
from detrt.profiling.comparison import NVIDIA, PLUGIN, PORTABLE, STOCK, CompareResult, side_by_side
from detrt.profiling.contenders import contending_networks
from detrt.profiling.frame_rate import FrameRate
from detrt.profiling.statistics import Trace, summarize, timing_of
from detrt.progress import silent
from detrt.sources.original import open_original
from detrt.system.machine import Gpu, find_gpu
from detrt.system.tensorrt_install import Runtime
from models import assert_close, operators, run_onnx

ORIN = Runtime("tensorrt", "10.3.0", Gpu("Orin", 87))
without_gpu = pytest.mark.skipif(find_gpu() is not None, reason="needs a machine without a GPU")


@pytest.fixture(scope="module")
def built(demo_onnx, tmp_path_factory):
    if find_spec("tensorrt_rtx") is None:
        pytest.skip("needs tensorrt-rtx")
    options = detrt.BuildOptions(end_to_end=True, max_shapes={"images": (4, 3, 160, 160)})
    return detrt.build(demo_onnx, tmp_path_factory.mktemp("built") / "demo.engine", options)


@pytest.fixture
def described_as(built, tmp_path):
    """The engine, under a manifest that says something else."""

    def copy(name="it's.engine", **fields):
        shutil.copy(built.engine, tmp_path / name)
        manifest.save(replace(built.manifest, **fields), tmp_path / name)
        return tmp_path / name

    return copy


def test_an_end_to_end_engine_takes_pixels_and_is_checked(built, command):
    made = built.manifest
    assert {name: given.dtype for name, given in made.inputs.items()} == {
        "images": "uint8",
        "orig_target_sizes": "int64",
    }
    assert {name: t.shape for name, t in made.outputs.items()} == {
        "labels": (None, 50),
        "boxes": (None, 50, 4),
        "scores": (None, 50),
    }
    assert (made.check.passed, manifest.load(built.engine)) == (True, made)
    assert command("parity", built.reference_data, built.swapped_onnx).status == 0


def test_wrong_decoding_in_the_engine_fails_the_build(command, built, monkeypatch):
    from detrt.graph.passes.processing import forms

    sound = forms.columns
    monkeypatch.setattr(forms, "columns", lambda editor, tensor, *columns: sound(editor, tensor, *columns[::-1]))
    result = command("build", built.swapped_onnx, "--reference", built.reference_data, "--end-to-end")
    assert (result.status, list(Path().iterdir())) == (1, [])


@without_gpu
def test_every_gpu_command_exits_3_and_writes_nothing(command, built, demo_onnx):
    for arguments in (
        ["detect", built.engine, "a.jpg"],
        ["profile", built.engine, "--html", "page.html"],
        ["compare", demo_onnx],
        ["build", demo_onnx, "--embed-plugin"],
    ):
        result = command(*arguments)
        assert (result.status, "GPU" in result.json["error"], list(Path().iterdir())) == (3, True, [])


def assert_is_a_command(text):
    first, name, *arguments = shlex.split(text)
    assert first == "detrt"
    command = cli.commands[name]
    if name == "plugin":
        command = command.commands[arguments.pop(0)]
    return command.make_context(name, arguments).params


def test_a_batch_outside_the_range_gets_the_command_that_fixes_it(command, described_as):
    engine = described_as()
    for result in (command("detect", engine, "a.jpg", "--batch", 9), command("profile", engine, "--batches", "1,9")):
        assert (result.status, "takes a batch of 1 to 4, not 9" in result.json["error"]) == (2, True)
        fix = assert_is_a_command(result.json["error"].partition("that batch: ")[2])
        assert (fix["max_shapes"], fix["end_to_end"]) == ({"images": (9, 3, 160, 160)}, True)
        assert (fix["model"], fix["output"]) == (f"{engine}.swapped.onnx", engine)


@pytest.mark.parametrize(
    "here", [replace(ORIN, version="10.16.0.72"), replace(ORIN, gpu=Gpu("H100", 90))], ids=["version", "GPU"]
)
def test_an_engine_of_another_machine_is_refused_with_its_fix(command, described_as, monkeypatch, here):
    monkeypatch.setattr(loading, "find_runtime", lambda module: here)
    result = command("profile", described_as(runtime=ORIN))
    assert result.status == 3
    assert (
        f"built with {ORIN}, and this machine has {here}. Build it on this machine: detrt build" in result.json["error"]
    )
    assert loading.mismatch(ORIN, replace(ORIN, version="10.3.0.30")) is None


def test_a_missing_plugin_is_never_taken_from_the_manifest(command, described_as, monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "find_runtime", lambda module: ORIN)
    monkeypatch.setattr(loading, "require_cuda_bindings", lambda: None)
    for name in ("PATH", "CUDA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    Path("planted.so").touch()
    engine = described_as(runtime=ORIN, attention=AttentionPath("plugin", "", Path("planted.so")))
    result = command("detect", engine, "a.jpg")
    assert result.status == 3
    assert re.search("detrt plugin build.*--attention portable", result.json["error"], re.DOTALL)


def test_host_code_needs_consent(command, described_as):
    engine = described_as("a.engine", attention=AttentionPath("plugin", "", Path("lib.so"), embedded=True))
    for arguments in (["detect", engine, "a.jpg"], ["profile", engine], ["triton", engine, "-o", "models"]):
        result = command(*arguments)
        assert (result.status, "--allow-host-code" in result.json["error"]) == (2, True)
    assert not Path("models").exists()


def test_the_printed_commands_keep_names_whole_and_polygraphy_reads_its_own(built):
    engine, plugin = Path("-my $(engine).plan"), Path("/a b/lib.so")
    made = replace(built.manifest, runtime=ORIN, attention=AttentionPath("plugin", "", plugin))
    trtexec, polygraphy = map(shlex.split, loading_commands(engine, made).values())
    shapes = "--shapes=images:4x3x160x160,orig_target_sizes:4x2"
    assert trtexec == ["trtexec", f"--loadEngine={engine}", f"--staticPlugins={plugin}", shapes]
    tool = [Path(sys.executable).with_name("polygraphy"), *polygraphy[1:], "--gen-script", "-"]
    script = subprocess.run(tool, capture_output=True, text=True, check=True).stdout
    assert all(words in script for words in (engine.name, str(plugin), "TrtRunner", "[4, 3, 160, 160]"))


def with_nvidia_plugin(model, version):
    network = Network.from_onnx(model)
    use_nvidia_plugin(network, silent, version)
    network.form = "plugin"
    return network.to_onnx()


@pytest.mark.parametrize("reference", [(1, 4), (2, 2), None], ids=["boxes", "points by level", "plain"])
def test_nvidias_plugin_gets_the_operands_that_it_defines(reference):
    """Its inputs are those of Deformable DETR's function, which therefore stands in for it."""
    rng, shapes = np.random.default_rng(0), ((4, 6), (2, 3))
    scales = tuple(map(tuple, rng.random((4, 2)))) if reference else None
    attention = Attention(2, 8, shapes, (0, 24), (0, 0, 1, 1), scales, 16, 8, 0)
    sizes = {"value": (2, 30, 48)}
    sizes |= (
        {"o": (2, 5, 24), "l": (2, 5, 24), "r": (2, 5, *reference)} if reference else {"p": (2, 5, 16), "w": (2, 5, 8)}
    )
    feeds = {name: rng.random(size, np.float32) for name, size in sizes.items()}
    ours = single_node_model(attention, feeds)
    theirs = with_nvidia_plugin(ours, "2")
    node, reshape = theirs.graph.node[-2:]
    assert (node.op_type, reshape.op_type, len(theirs.functions)) == (NVIDIA_PLUGIN, "Reshape", 0)
    del theirs.graph.output[:]
    theirs.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, node.input))
    del theirs.graph.node[-2:]
    value, levels, starts, locations, weights = map(torch.from_numpy, run_onnx(theirs, **feeds))
    assert (levels.dtype, starts.tolist(), locations.shape) == (torch.int32, [0, 24], (2, 5, 2, 2, 2, 2))
    result = MultiScaleDeformableAttention()(value, levels, levels.tolist(), starts, locations, weights, 1)
    assert_close([result], run_onnx(ours, **feeds))

    uneven = single_node_model(replace(attention, point_levels=(0, 1, 1, 1)), feeds)
    with pytest.raises(detrt.InputError, match="this model has 1, 3"):
        with_nvidia_plugin(uneven, "2")


def test_compare_makes_four_graphs_and_reports_them_side_by_side(demo_onnx, built):
    options = detrt.CompareOptions(check=detrt.CheckOptions(samples=1))
    original = open_original(demo_onnx, options.model, {}, silent)
    samples = original.record(options.check, silent).samples
    graphs = contending_networks(original.network(), samples, ORIN, options, silent)
    kinds = ("GridSample", NVIDIA_PLUGIN, "GatherND", "MSDeformableAttention")
    counts = [[operators(make(()).network.to_onnx())[kind] for kind in kinds] for make in graphs.values()]
    # The rewrites, which the stock export does not get, gather the selected tokens with one more GatherND.
    assert counts == [[9, 0, 0, 0], [0, 3, 1, 0], [0, 0, 3 + 1, 0], [0, 0, 1, 3]]
    with pytest.raises(detrt.InputError, match="swapped already"):
        contending_networks(read_network(built.swapped_onnx).network, samples, ORIN, options, silent)

    passed = built.manifest.check
    timings = {
        name: timing_of(Trace([0], [1], [ms], [1], 0.01), 1) for name, ms in ((STOCK, 6), (PORTABLE, 4), (NVIDIA, 5))
    }
    checks = {STOCK: passed, PORTABLE: passed, NVIDIA: replace(passed, passed=False)}
    rates = {PORTABLE: FrameRate(1, 80, 10, summarize([14, 15, 19])), NVIDIA: "it gives NaN"}
    contenders = side_by_side({PLUGIN: detrt.MachineError("no headers")}, checks, timings, rates)
    result = CompareResult("demo", "a runtime", "fp16", 1, contenders, [], frames=Frames((720, 1280)))
    text = Layout().text(report(result))
    assert re.search(r"720 high and 1280 wide\n.*\ndetrt portable +80\.0 +15\.00 +19\.00\nNot timed", text)
    assert "(NVIDIA's plugin), since it gives NaN\n\nThe engines alone" in text
    assert re.search(r"1\.20x +FAILED\ndetrt portable +4\.000 +4\.000 +6\.000 +100\.0 +1\.50x +passed", text)
    assert "detrt plugin cannot run: no headers" in text
    assert result.exit_status() == 0

    def status(failures, checks):
        contenders = side_by_side(failures, checks, dict.fromkeys(checks, timings[STOCK]), {})
        return replace(result, contenders=contenders).exit_status()

    lacking, crashed = detrt.MachineError("no headers"), detrt.CrashError("SIGSEGV")
    assert status({PORTABLE: lacking, PLUGIN: lacking}, {STOCK: passed}) == 3
    assert status({PLUGIN: crashed}, {STOCK: passed, PORTABLE: passed}) == 4
    assert status({PLUGIN: lacking}, {STOCK: passed, PORTABLE: checks[NVIDIA]}) == 1
    assert status({NVIDIA: crashed, PLUGIN: lacking}, {STOCK: checks[NVIDIA], PORTABLE: passed}) == 0


_OWNERS = {"runtime": "Runtime", "engine": "ICudaEngine", "_engine": "ICudaEngine", "_context": "IExecutionContext"}
_OWNERS |= {"inspector": "EngineInspector", "trt": "", "_trt": "", "driver": "", "pynvml": ""}
_OWNERS |= {"context": "IExecutionContext", "runtime_config": "IRuntimeConfig", "builder_config": "IBuilderConfig"}


def names_used(file):
    """Each attribute that the file takes of a library or of its objects, as a path from the library."""
    for node in ast.walk(ast.parse((ROOT / "python/detrt" / file).read_text())):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", text := ast.unparse(node)):
            owner, *path = text.removeprefix("self.").split(".")
            if owner in _OWNERS and path:
                yield [*filter(None, [_OWNERS[owner]]), *path]


@pytest.mark.parametrize(
    ("file", "library"),
    [
        *(("engine/execution.py", module) for module in ("tensorrt", "tensorrt_rtx", "tensorrt_lean")),
        ("engine/rtx.py", "tensorrt_rtx"),
        ("engine/cuda.py", "cuda.bindings.driver"),
        ("profiling/nvml.py", "pynvml"),
    ],
)
def test_the_names_that_only_a_gpu_would_reach_exist(file, library):
    if find_spec(library.partition(".")[0]) is None:
        pytest.skip(f"needs {library}")
    paths = sorted({".".join(path) for path in names_used(file)})
    if library == "tensorrt_lean":  # It leaves out the inspector and NVIDIA's plugins.
        paths = [path for path in paths if not re.search("[iI]nspector|LayerInformation|init_libnvinfer", path)]
    assert len(paths) > 10
    subprocess.run([sys.executable, "-c", f"import {library} as it; {'; '.join(f'it.{p}' for p in paths)}"], check=True)


@pytest.mark.parametrize("page", ["detecting", "profiling", "deployment"])
def test_the_manuals_commands_are_real(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    lines = [line.partition(" #")[0] for block in blocks for line in block.replace("\\\n", "").splitlines()]
    assert len([assert_is_a_command(line) for line in lines if line.startswith("detrt ")]) >= 2
