"""What a user sees: the order of a report, its lines at 80 columns, its colour, and the progress of long work."""

import fcntl
import os
import pty
import shlex
import struct
import subprocess
import sys
import termios
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
from rich.console import Console

import detrt
from detrt.cli import reports
from detrt.cli.blocks import Command, Field, Table
from detrt.cli.commands import build, parity
from detrt.cli.layout import Layout
from detrt.cli.live import LiveProgress
from detrt.cli.main import cli
from detrt.cli.output import Terminal, error_blocks
from detrt.cli.pace import Pace, StepLog
from detrt.conventions import SETTINGS
from detrt.detection import counting
from detrt.engine import manifest
from detrt.engine.manifest import AttentionPath
from detrt.graph.report import GraphSize, LeftAlone, SizeChange
from detrt.parity.results import Count, Loss
from detrt.progress import Notice, Step

TERMINAL, PIPE = Layout(width=80), Layout()
STORED = Path(__file__).parents[1] / "formats/2/tiny.engine.json"


@pytest.fixture(scope="module")
def passed():
    """A build on a machine without a GPU, with made-up numbers."""
    stored = manifest.read(STORED)
    totals = [Count("boxes", error, "", 0.25, 1886, 10, 216) for error in (0.02, 0.05, 0.15, 0.4)]
    check = replace(stored.check, verdict="passed", checked="graph", precision="fp16", inputs="32 images of photos")
    made = replace(
        stored,
        check=replace(check, shortfalls=[], totals=totals, loss=Loss(0.04, None, 0.5, 0.5, [])),
        runtime=replace(stored.runtime, module="tensorrt_rtx", version="1.7"),
        batch=replace(stored.batch, min=1, opt=1, max=1),
        description=replace(stored.description, origins=dict.fromkeys(stored.description.origins, "option")),
        source=replace(stored.source, assumed=[]),
        precision="fp16",
        float_precision="fp16",
        attention=AttentionPath("portable", "there is no GPU", None),
        attention_nodes=3,
        rewrites=["30 nodes folded into constants"],
        size_change=SizeChange(GraphSize(2_000_000, 378_000_000), GraphSize(1_100_000, 385_000_000)),
    )
    engine = Path("atto.engine")
    files = {"manifest_file": manifest.path_beside(engine)}
    files["swapped_onnx"], files["reference_data"] = manifest.kept_files(engine)
    return SimpleNamespace(engine=engine, manifest=made, commands={"trtexec": "trtexec --loadEngine=a"}, **files)


def changed(result, **fields):
    return SimpleNamespace(**vars(result) | {"manifest": replace(result.manifest, **fields)})


def test_a_build_leads_with_its_verdict_and_ends_with_the_next_command(passed):
    assert TERMINAL.text(build.report(passed)).splitlines() == [
        "PASSED: the FP16 graph agrees with the original",
        "  The engine itself has NOT run: this machine has no GPU that can run it.",
        "",
        "Made:    atto.engine: FP16, batch 1, for TensorRT-RTX 1.7",
        "Gained:  3 attention layers swapped, on the portable path",
        "         weights down from 2.0 MB to 1.1 MB",
        "Cost:    multiply-adds up from 378 M to 385 M",
        "Checked: on 32 images of photos",
        "         boxes off by over 0.05 in 1 - IoU  10 of 1886  limit 216",
        "         AP points lost, by estimate              0.04  limit 0.5",
        "Note:    It loads in TensorRT-RTX alone, on an RTX GPU from Ampere on, and not",
        "         in ordinary TensorRT.",
        "",
        "Next:    For a Jetson or a datacenter GPU, copy the two files below and run:",
        "         detrt build atto.engine.swapped.onnx \\",
        "           --reference atto.engine.reference.npz -o atto.engine --max-loss 0.5",
    ]
    verbose = Layout(verbose=True).text(build.report(passed))
    for words in ("30 nodes folded", "trtexec --loadEngine=a", "because there is no GPU", "atto.engine.json"):
        assert words in verbose


def test_what_a_user_must_know_needs_no_verbose(passed):
    made = passed.manifest
    result = changed(
        passed,
        check=replace(made.check, verdict="inconclusive", checked="engine", shortfalls=["Give it more images."]),
        runtime=replace(made.runtime, module="tensorrt"),
        attention=AttentionPath("plugin", "", Path("/lib/plugin.so")),
        left_alone=[LeftAlone("layer 2", "it is odd")],
        source=replace(made.source, assumed=["8 heads"]),
        description=replace(made.description, origins=dict.fromkeys(SETTINGS, "unknown")),
    )
    lines = PIPE.text(build.report(result)).splitlines()
    assert (lines[0][:13], lines[1]) == ("INCONCLUSIVE:", "  Give it more images.")
    assert lines[-1].strip() == "detrt profile atto.engine"
    for start in ("Plugin:  Load /lib/plugin.so", "Note:    Left alone: layer 2", "Assumed: 8 heads", "Unknown: "):
        assert any(line.startswith(start) for line in lines), start


@pytest.mark.parametrize(
    ("verdict", "code", "word"),
    [("passed", 32, "PASSED"), ("inconclusive", 33, "INCONCLUSIVE"), ("failed", 31, "FAILED")],
)
def test_colour_marks_the_verdict_alone(passed, verdict, code, word):
    text = Layout(80, colour=True).text(parity.report(replace(passed.manifest.check, verdict=verdict)))
    assert text.startswith(f"\x1b[{code}m\x1b[1m{word}:\x1b[0m ")
    assert text.count("\x1b") == 3


def test_sizes_are_counted_in_the_files(demo_onnx, tmp_path):
    result = detrt.swap(demo_onnx, tmp_path / "half.onnx", detrt.SwapOptions(precision="fp16", slim=False))
    before, after = result.size_change.before, result.size_change.after
    stored = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(result.output).graph.initializer)
    assert after.weight_bytes == stored
    assert after.weight_bytes / before.weight_bytes == pytest.approx(0.5, abs=0.05)
    assert after.multiply_adds == before.multiply_adds > 0
    assert "multiply-adds" not in PIPE.text(reports.gains(2, "", result.size_change))


def test_lines_break_at_spaces_and_never_inside_a_number_or_a_path():
    path = "/a-long/" + "x" * 30
    field = Field("Problem", f"in this image 14 of 287 boxes are wrong (limit 88), see {path}")
    assert Layout(40).text([field]).splitlines() == [
        "Problem: in this image 14 of 287 boxes",
        "         are wrong (limit 88), see",
        f"  {path}",
    ]
    assert Layout(30).text([field]).splitlines()[:2] == ["Problem: in this image", "         14 of 287 boxes are"]
    assert PIPE.text([field]) == f"Problem: {field.text}"
    assert Layout(12).text(["猫猫猫 猫猫猫"]) == "猫猫猫\n  猫猫猫"


@pytest.mark.parametrize("layout", [Layout(30), PIPE])
def test_a_printed_command_is_right_when_copied(layout):
    words = ["a.onnx", "--reference", "it's  a: $(folder)/" + "x" * 40, "-o", "new\nline \\ '\x1b[31m\udcff", "last"]
    printed = layout.text([Command(shlex.join(["printf", "%s\\0", *words]))])
    assert (" \\\n" in printed, "\x1b" in printed) == (layout is not PIPE, False)
    echoed = subprocess.run(["bash", "-c", printed], capture_output=True, check=True).stdout
    assert os.fsdecode(echoed).split("\0")[:-1] == words


def test_a_command_in_an_error_is_broken_with_backslashes():
    message = "it does not load. Build it here: detrt build a.swapped.onnx --reference a.reference.npz -o a"
    assert Layout(44).text(error_blocks(message)).splitlines() == [
        "Error: it does not load. Build it here:",
        "  detrt build a.swapped.onnx \\",
        "    --reference a.reference.npz -o a",
    ]


def test_a_wide_table_continues_below_and_a_long_name_is_cut():
    wide = Table([["", "median", "download"], ["batch 1", "1.000", "2.5"]])
    assert Layout(20).text([wide]) == "         median\nbatch 1   1.000\n\n         download\nbatch 1       2.5"
    assert PIPE.text([wide]) == "         median  download\nbatch 1   1.000       2.5"
    assert TERMINAL.text([Table([["n" * 90, "0.250"]])]) == "n" * 70 + "...  0.250"


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("Matching attention 1 of 3", Step("Matching attention", 1, 3)),
        ("Building engine: step 2 of 6", Step("Building engine", 2, 6)),
        ("Timing, round 3 of 8", Step("Timing", 3, 8)),
        ("Detecting: 70 so far, 9.5 frames a second", Step("Detecting", 70, None, "9.5 frames a second")),
        ("Trying INT8 in 3 of 20 convolutions", Step("Trying INT8 in 3 of 20 convolutions")),
    ],
)
def test_counted_steps_are_recognized(words, step):
    assert Step.parse(words) == step


def test_a_log_gets_few_lines_with_the_time_left(monkeypatch):
    clock, lines = SimpleNamespace(now=0), []
    monkeypatch.setattr(counting, "time", SimpleNamespace(monotonic=lambda: clock.now))
    log = StepLog(lines.append)
    for _ in counting.counted(range(100), 100, "Checking", lambda words: log.move_on(Step.parse(words), clock.now)):
        clock.now += 1
    assert lines[:2] == ["Checking", "Checking: 30 of 100, 1:10 left"]
    assert len(lines) == 4


def test_the_bar_fits_and_shows_the_time_left(monkeypatch):
    monkeypatch.setattr("detrt.cli.live.time", SimpleNamespace(monotonic=lambda: 25))
    pace, title = Pace(), "Running [bold]\x1b" + "x" * 90
    pace.move_on(Step("An earlier step", 1, 2), 0)
    pace.move_on(Step(title, 10, 100), 10)
    assert pace.describe(10) == "10 of 100"
    pace.move_on(Step(title, 20, 100), 20)
    console = Console(width=80, color_system=None)
    with console.capture() as captured:
        console.print(LiveProgress(pace))
    step, bar = captured.get().splitlines()
    assert (len(step), step[2:26]) == (80, "0:00 Running [bold]\\x1bx")
    assert bar.split(maxsplit=1) == ["━" * 4, "20 of 100, 1:15 left"]
    assert pace.describe(101) == "20 of 100"


def test_a_notice_is_printed_each_time(capsys):
    terminal = Terminal()
    for words in ("Loading", "Loading", Notice("Assumed: 3 of 4")):
        terminal.progress(words)
    assert capsys.readouterr().err == "Loading\nAssumed: 3 of 4\n"


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_an_error_in_a_real_terminal(no_colour):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 50, 0, 0))
    words = [sys.executable, "-m", "detrt", "swap", "a.onnx", "-o", "[red]\x1b[5m" + " a folder" * 5 + "/"]
    status = subprocess.run(words, stderr=theirs, env=os.environ | {"TERM": "xterm", "NO_COLOR": no_colour}).returncode
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        lines = terminal.read(4096).decode().splitlines()
    error = "Error:" if no_colour else "\x1b[31m\x1b[1mError:\x1b[0m"
    assert (status, lines[0]) == (2, f"{error} [red]\\x1b[5m a folder a folder a folder a")
    assert lines[1] == "  folder a folder/ names a folder: name a file to"


def test_no_summary_in_the_help_is_cut_short():
    assert [name for name, command in cli.commands.items() if command.get_short_help_str(62).endswith("...")] == []
