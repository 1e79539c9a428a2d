"""A profile's statistics, grouping, sensors and reports. Every time and reading here is made up."""

import json
import os
import re
import sys
import time
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser
from typing import get_args

import numpy as np
import pytest
from PIL import Image

import detrt
from detrt.cli.commands.profile import report
from detrt.cli.layout import Layout
from detrt.conventions import Conventions, Frames, InGraph, Preprocessing
from detrt.graph.compile import read_network
from detrt.graph.network import Network
from detrt.graph.passes.processing.forms import take_frames
from detrt.options import validated
from detrt.profiling import jetson
from detrt.profiling.frame_rate import FrameRate, host_limit_warnings
from detrt.profiling.inputs import make_footage, sweep
from detrt.profiling.layers import Stage, groups_of, mean_layers, source_nodes, with_resizing
from detrt.profiling.page import render
from detrt.profiling.readings import Reading, combine
from detrt.profiling.results import Memory, Profile, Run, beside_runs, run_warnings
from detrt.profiling.stages import stages
from detrt.profiling.statistics import Trace, summarize, timing_of, warnings_about
from detrt.progress import silent
from detrt.shapes import BatchRange

HOSTILE = '<script>alert("x")</script> $\\frac$ [b]{{7*7}}&amp;'
START = "01-02-2027 10:00:00 RAM 2000/7620MB (lfb 3x4MB) CPU [9%@729,off]"
ORIN_NANO = (
    f"{START} EMC_FREQ 40%@2133 GR3D_FREQ 97%@[612] cpu@50C gpu@51.5C tj@52C "
    "VDD_IN 12500mW/9000mW VDD_CPU_GPU_CV 4700mW/3000mW VDD_SOC 2800mW/2000mW"
)


HD, CAMERA = Frames((1080, 1920)), Frames((6, 8), "bgr")


def timing(gpu=(2.0,) * 10, host=0.1, upload=0.5, batch=1):
    count = len(gpu)
    return timing_of(Trace([host] * count, [upload] * count, list(gpu), [0.25] * count, count * 0.004), batch)


def test_percentiles_are_measured_times_as_in_trtexec():
    summary = summarize(range(200, 0, -1))
    assert (summary.min, summary.median, summary.p90, summary.p95, summary.p99) == (1, 100.5, 180, 190, 198)
    assert (summarize([3, 1, 2]).p90, summarize([1, 3]).variation, summarize([0]).variation) == (3, 0.5, 0)
    assert (timing(batch=4).images_per_second, timing().latency.median) == (pytest.approx(1000), 2.75)


@pytest.mark.parametrize(
    ("measured", "words"),
    [
        (timing(gpu=[1.96, 2.04]), []),
        (timing(gpu=[1.94, 2.06]), ["varies by over 2.5%"]),
        (timing(gpu=[2, float("nan")]), ["varies"]),
        (timing(host=1.7), ["host"]),
        (timing(upload=2), ["Copies"]),
    ],
)
def test_warnings(measured, words):
    assert all(
        word in warning for word, warning in zip(words, warnings_about({"a": measured, "b": measured}), strict=True)
    )


@pytest.mark.parametrize(
    ("frames", "own", "advice"),
    [
        (HD, None, "the CPU resizes each frame. Build with --frames 1080x1920 to do that on the GPU"),
        (CAMERA, HD, f"the engine takes {HD}, so the CPU converts these. Build it with --frames 6x8 --bgr"),
        (HD, HD, "it copies each frame and decodes its boxes. Frames in GPU memory are not copied by the CPU"),
    ],
)
def test_the_host_is_the_limit_below_four_fifths_of_the_engines_throughput(frames, own, advice):
    """The engine alone takes 250 images a second."""
    measured = {f"at {rate}": (FrameRate(1, rate, 10, summarize([1])), timing()) for rate in (199, 201)}
    warnings = list(host_limit_warnings(measured, frames, own))
    assert warnings == [f"The host, not the GPU, limits the frames a second: {advice} (at 199)"]
    assert not list(host_limit_warnings({"at 201": measured["at 201"]}, frames, own))


@pytest.mark.parametrize(
    ("own", "chosen", "frames", "pixel"),
    [
        (None, {}, HD, [1, 2, 3]),
        (None, {"size": (6, 8), "bgr": True}, CAMERA, [3, 2, 1]),
        (CAMERA, {}, CAMERA, [3, 2, 1]),
        (CAMERA, {"size": (4, 2)}, Frames((4, 2), "bgr"), [3, 2, 1]),
        (CAMERA, {"bgr": False}, Frames((6, 8)), [1, 2, 3]),
    ],
)
def test_frames_are_made_of_the_images_as_chosen_or_else_as_the_engine_takes_them(own, chosen, frames, pixel, tmp_path):
    Image.new("RGB", (5, 5), (1, 2, 3)).save(tmp_path / "a.png")
    footage = make_footage(Conventions(in_graph=InGraph(Preprocessing(), (2, 2), own)), tmp_path, **chosen)
    assert (footage.frames, footage.arrays[0].dtype) == (frames, np.uint8)
    assert np.array_equal(footage.arrays, np.broadcast_to(pixel, (1, *frames.size, 3)))


@pytest.mark.parametrize("kind", [detrt.ProfileOptions, detrt.CompareOptions])
def test_a_frame_size_that_is_too_large_is_refused(kind):
    with pytest.raises(detrt.InputError, match="frame_size cannot be 5000"):
        validated(kind(frame_size=(5000, 8)), kind)


def test_the_sweep_stays_in_the_range():
    assert (sweep(BatchRange(3, 6, 20)), sweep(BatchRange(1, 1, 1))) == ([3, 4, 6, 8, 16, 20], [1])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (ORIN_NANO, Reading(12.5, "VDD_IN", 612, 2133, 51.5)),
        (
            f"{START} GR3D_FREQ 99%@[1300,1300] gpu@-256C tj@60C VDD_GPU_SOC 20000mW/1mW VDD_CPU_CV 2000mW/1mW "
            "VIN_SYS_5V0 6000mW/1mW VDDQ_VDD2_1V8AO 2000mW/1mW",
            Reading(28, "VDD_GPU_SOC + VDD_CPU_CV + VIN_SYS_5V0", 1300, None, 60),
        ),
        (
            f"{START} GR3D_FREQ @[1575,1575,1575] gpu@53C/58C VDD_GPU 23000mW/1mW/30000mW "
            "VDD_CPU_SOC_MSS 9000mW/1mW/1mW VIN_SYS_5V0 5000mW/1mW/1mW VIN 41000mW/1mW/50000mW",
            Reading(41, "VIN", 1575, None, 53),
        ),
        (f"{START} GR3D_FREQ 0%", Reading()),
    ],
    ids=["Orin Nano", "AGX Orin", "Thor", "without sensors"],
)
def test_tegrastats_lines(line, expected):
    assert jetson.parse_line(line) == expected


def test_a_jetsons_tools_are_read_and_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with jetson.sampling(0.1) as readings:
        assert readings == []
    # Like a C program, Python holds its output back unless it goes to a terminal.
    programs = {
        "tegrastats": f"import os, time; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid())); "
        f"print({ORIN_NANO!r}); time.sleep(60)",
        "nvpmodel": "print('NV Power Mode: MODE_30W'); print(2)",
    }
    for name, code in programs.items():
        (tmp_path / name).write_text(f"#!{sys.executable} -E\n{code}\n")
        (tmp_path / name).chmod(0o755)
    with jetson.sampling(0.1) as readings:
        for _ in range(1000):
            time.sleep(0 if readings else 0.02)
    assert ([reading.watts for reading in readings], jetson.power_mode()) == ([12.5], "MODE_30W")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_nvml_without_such_a_gpu_reads_nothing():
    pytest.importorskip("pynvml", reason="needs nvidia-ml-py")
    from detrt.profiling import nvml

    with nvml.sampling("FFFF:FF:1F.0", 0.001) as readings:
        assert nvml.power_mode("FFFF:FF:1F.0") is None
    assert readings == []
    assert (nvml.throttling(0x3), nvml.throttling(0x64)) == ((), ("power limit", "temperature"))


def test_readings_combine_and_missing_ones_stay_missing():
    sensed = combine([Reading(10, "VDD_IN", 600, throttling=()), Reading(20, gpu_mhz=1000, throttling=("heat",))], 50)
    assert (sensed.watts, sensed.joules_per_image, sensed.gpu_mhz, sensed.lowest_gpu_mhz) == (15, 0.3, 800, 600)
    assert (sensed.throttling, sensed.memory_mhz) == (["heat"], None)
    assert set(vars(combine([], 50)).values()) == {0, None}


def lowered(path, form):
    network = read_network(path).network
    network.form = form
    return network.to_onnx()


@pytest.mark.parametrize("attention", ["both", "portable"])
def test_stages_follow_from_data_flow_alone(demo_swapped, attention):
    model = lowered(demo_swapped, attention)
    names = {f"node {number}": node.name or f"unnamed {number}" for number, node in enumerate(model.graph.node)}
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    found = {names[name]: stage for name, stage in stages(Network.from_onnx(model).graph).items()}
    for pattern, stage in {
        "^/model/backbone/.*Conv": "backbone",
        "^/model/encoder/.*(Conv|MatMul)": "encoder",
        "/enc_(output|score_head)/.*MatMul|/TopK": "query selection",
        "/self_attn/Softmax|/linear[12]/MatMul": "rest of the decoder",
    }.items():
        own = [
            name for name in found if re.search(pattern, name) and (stage == "encoder" or "/encoder/aifi" not in name)
        ]
        assert {found[name] for name in own} == {stage}
    assert set(found.values()) == set(get_args(Stage))


def test_the_layers_before_the_models_first_resize_the_frames(demo_swapped):
    network = read_network(demo_swapped).network
    own = stages(network.graph)
    take_frames(network, silent, Frames((48, 64)))
    nodes = [node.name for node in network.graph.nodes if node.op in ("Gather", "Conv", "TopK")]
    # The kept graph has the resizing nodes only if it was made by `swap --frames`.
    for known in (own, stages(network.graph, takes_frames=True)):
        layers = with_resizing(mean_layers([(name, 1) for name in nodes], 1, {}, known))
        first = next(number for number, name in enumerate(nodes) if "Conv" in name)
        assert first > 0
        assert [layer.group for layer in layers[: first + 1]] == ["frame resizing"] * first + ["backbone"]
        assert (groups_of(layers)[0].name, groups_of(layers)[0].layers) == ("frame resizing", first)


def test_the_layers_of_a_real_build_find_their_stages(demo_swapped):
    """TensorRT-RTX logs each layer that it compiled, with the metadata that an engine's inspector gives."""
    trt = pytest.importorskip("tensorrt_rtx", reason="needs tensorrt-rtx")
    log = []

    class Logger(trt.ILogger):
        def log(self, severity, message):
            log.append(message)

    model, logger = lowered(demo_swapped, "portable"), Logger()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    builder = trt.Builder(logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(model.SerializeToString())
    assert builder.build_serialized_network(network, config)
    logged = re.findall(r"^Name: (.*?), LayerType: .*Metadata: (\[.*)$", "\n".join(log), re.MULTILINE)
    nodes = source_nodes(json.dumps({"Name": name, "Metadata": metadata}) for name, metadata in logged)
    known = stages(read_network(demo_swapped).network.graph)
    counts = Counter(layer.group for layer in mean_layers([(name, 1) for name in nodes], 1, nodes, known))
    assert counts.keys() >= set(get_args(Stage))
    assert counts["deformable attention"] >= 3
    assert counts["other"] <= 0.05 * len(nodes)


def made_up_profile():
    nodes = source_nodes(
        ['"bare name"', json.dumps({"Name": "f", "Metadata": "[ONNX Layer: a[0]]\x1f[ONNX Layer: b]"})]
    )
    assert nodes == {"f": ["a[0]", "b"]}
    reports = [("f", 1.0), ("detrt/MSDeformableAttention_3", 0.25), (HOSTILE, 0.75)] * 2
    layers = mean_layers(reports, 2, nodes, {"a[0]": "encoder"})
    runs = [
        Run(
            batch,
            graph,
            timing([2.0 * batch, 2.3 * batch], 0.01 if graph else 1.5, batch=batch),
            combine(readings, 250),
        )
        for batch, readings in ((1, []), (2, [Reading(20, "VDD_IN", 900, 2133, 61, ("power limit",))]))
        for graph in (True, False)
    ]
    warnings = list(run_warnings(runs))
    memory = Memory(2**20, 2**21, 2**20, 2**23)
    rates = [FrameRate(1, 120, 10, summarize([9, 10, 14])), FrameRate(2, 110, 20, summarize([21]))]
    facts = HOSTILE, "a runtime", "fp16", "plugin", "NVML", None, memory
    return Profile(*facts, runs, 1, groups_of(layers), layers, warnings, frames=HD, frame_rates=rates)


def test_a_frame_rate_stands_beside_the_run_with_a_graph_if_there_is_one():
    profile = made_up_profile()
    runs = profile.runs[:2] + profile.runs[3:]
    pairs = beside_runs(profile.frame_rates, runs)
    assert [timing.host.median for _, timing in pairs.values()] == [0.01, 1.5]


def test_the_terminal_leads_with_the_best_frame_rate_or_why_there_is_none():
    profile = made_up_profile()
    first, *others = Layout().text(report(profile)).splitlines()
    assert first == f"120.0 frames a second from host frame to boxes, at batch 1, on {HD}"
    assert others[3].split() == ["batch", "1", "120.0", "10.00", "14.00", "250.0"]
    first, *others = Layout().text(report(replace(profile, frame_rates=[], no_frame_rate="it is a head"))).splitlines()
    assert (first, others[1][:7]) == ("Not timed from host frame to boxes, since it is a head", "Engine:")


def test_the_terminal_shows_groups_and_missing_sensors():
    text = Layout().text(report(made_up_profile()))
    assert re.search(r"deformable attention +1 +0\.250 +12\.5%\nother +1 +0\.750", text)
    assert re.search(r"batch 1, no graph( +missing){7}\nbatch 2, CUDA graph +20\.0 +80\.0 +900", text)
    assert "Power mode:    missing" in text
    assert "throttled (batch 2, CUDA graph: power limit; batch 2, no graph: power limit)" in text


def test_the_page_stands_alone_and_keeps_names_as_text():
    tags, links, texts = Counter(), [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags[tag] += 1
            links.extend(value for name, value in attributes if name.endswith(("href", "src")))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(render(made_up_profile()))
    assert (tags["svg"], tags["script"], tags["table"]) == (4, 0, 5)
    assert tags["figcaption"] == tags["svg"]
    assert texts.index("120.0 frames a second") < texts.index("From host frame to boxes") < texts.index("Warnings")
    assert all(link.startswith("#") for link in links)
    assert HOSTILE in texts
