"""The benchmark's command."""

import json
import runpy
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import click
import torch
from rich.console import Console

from benchmarks.attention import chart, instructions, recording, table, timing
from benchmarks.attention.contender import Contender
from benchmarks.attention.cuda_peers import cuda_peers
from benchmarks.attention.nvidia import NVIDIA
from benchmarks.attention.ours import OTHER_VARIANTS, OURS
from benchmarks.attention.prepare import peers_option
from benchmarks.attention.problems import DTYPES, PATTERNS, TRAINED
from benchmarks.attention.pytorch import COMPILED_GATHER, GRID_SAMPLE
from benchmarks.attention.results import Case, Results
from benchmarks.attention.run import Runner
from benchmarks.attention.shapes import SHAPES
from benchmarks.attention.targets import evaluate_targets
from detrt.errors import DetrtError, InputError, MachineError, first_line
from detrt.model.kernel_library import find_library, use_library

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_RESERVED_SECONDS = 20
"""This much of the time limit is reserved for Python's start, the last measurement and the report."""


def _choices(flag: str, name: str, values: Iterable[str]) -> Callable[[Any], Any]:
    choices = list(values)
    return click.option(flag, name, type=click.Choice(choices), multiple=True, default=choices, help="Default: all.")


def _contenders(peers: Path, files: Sequence[Path], only: Sequence[str]) -> list[Contender]:
    contenders = [OURS, OTHER_VARIANTS, *cuda_peers(peers), NVIDIA, COMPILED_GATHER, GRID_SAMPLE]
    for file in files:
        try:
            extra = list(runpy.run_path(str(file))["CONTENDERS"])
        except Exception as error:
            raise InputError(f"{file} gives no list CONTENDERS: {type(error).__name__}: {first_line(error)}") from error
        if not all(isinstance(contender, Contender) for contender in extra):
            raise InputError(f"CONTENDERS in {file} must hold only Contender objects")
        contenders += extra
    names = [contender.name for contender in contenders]
    if len(set(names)) < len(names) or not set(only) <= set(names):
        raise InputError(f"contenders need distinct names, and --only one of them: {', '.join(names)}")
    return [contender for contender in contenders if not only or contender.name in only]


def _run(
    contenders: list[Contender],
    cases: list[Case],
    device: torch.device,
    peers: Path,
    locations: Path | None,
    seconds: float,
) -> Results:
    recorded = recording.load(locations, device) if locations else None
    start, on_gpu = time.monotonic(), device.type == "cuda"
    timer: timing.Timer = timing.GraphTimer() if on_gpu else timing.RehearsalTimer()
    bandwidth, library = timing.copy_bandwidth(timer, device), find_library(device.type)
    architecture = int("".join(map(str, torch.cuda.get_device_capability()))) if on_gpu else 90
    # A build of the tests has the GPU's library beside the CPU's.
    kernels = None if library is None else library.path if on_gpu else library.path.with_name("libdetrt_kernels.so")
    results = Results(
        device=torch.cuda.get_device_name() if on_gpu else "CPU",
        rehearsal=not on_gpu,
        torch=torch.__version__,
        command=shlex.join(["python", "-m", "benchmarks.attention", *sys.argv[1:]]),
        empty_kernel={"warm": timer.warm(timer.empty), "cold": timer.cold(timer.empty)},
        copy_gigabytes_per_second=bandwidth / 1000,
        instructions=instructions.count_all(kernels, peers, architecture),
        contenders=[contender.name for contender in contenders],
        cases=cases,
    )
    runner = Runner(contenders, device, timer, bandwidth, start + seconds - _RESERVED_SECONDS, recorded)
    for case in cases:
        click.echo(f"{time.monotonic() - start:4.0f} s  {case.label}", err=True)
        runner.run_case(case)
    results.seconds = time.monotonic() - start
    return results


def _report(results: Results, output: Path) -> None:
    targets = evaluate_targets(results)
    document = asdict(results) | {"targets": [] if results.rehearsal else [asdict(target) for target in targets]}
    (output / "attention.json").write_text(json.dumps(document, indent=1, allow_nan=False))
    console = Console(width=60 + 21 * max(len(results.contenders), 4), record=True, highlight=False)
    for part in table.render(results, targets):
        console.print(part)
    console.save_text(str(output / "attention.txt"))
    chart.draw(results, output / "attention.png")


@click.command()
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default="out", show_default=True)
@_choices("--shape", "shapes", SHAPES)
@_choices("--pattern", "patterns", PATTERNS)
@click.option("--locations", type=_FILE, help="A recording of a trained model, which adds the pattern `trained`.")
@_choices("--dtype", "dtypes", DTYPES)
@click.option("--batch", "batches", type=click.IntRange(1), multiple=True, help="Default: 1, 8 and 32.")
@click.option("--only", multiple=True, metavar="NAME", help="Run only the contenders named.")
@click.option("--contenders", "files", type=_FILE, multiple=True, help="A Python file with a list CONTENDERS to add.")
@click.option("--library", type=_FILE, help="A libdetrt_kernels.so to use in place of the cached one.")
@peers_option
@click.option("--minutes", type=click.FloatRange(0), default=8, show_default=True, help="Later cases are skipped.")
@click.option("--rehearse", is_flag=True, help="Run shrunk shapes on the CPU. --library is libdetrt_kernels_cpu.so.")
def main(
    output: Path,
    shapes: Sequence[str],
    patterns: Sequence[str],
    locations: Path | None,
    dtypes: Sequence[str],
    batches: Sequence[int],
    only: Sequence[str],
    files: Sequence[Path],
    library: Path | None,
    peers: Path,
    minutes: float,
    rehearse: bool,
) -> None:
    """Check and time deformable attention kernels, and write attention.json, .txt and .png. Options may be repeated.

    Exits with 0, or 1 if detrt's kernel was imprecise, wrong or did not run, 2 for bad input, and 3 without a GPU.
    """
    device = torch.device("cpu" if rehearse else "cuda")
    # The cases that matter most come first, in case the time runs out.
    patterns = [TRAINED, *patterns] if locations else patterns
    combinations = product(patterns, dtypes, shapes, batches or ((1, 2) if rehearse else (1, 8, 32)))
    cases = [Case(shape, batch, pattern, dtype) for pattern, dtype, shape, batch in dict.fromkeys(combinations)]
    cases = [case for case in cases if not (case.pattern == TRAINED and case.is_encoder)]
    try:
        if not rehearse and not torch.cuda.is_available():
            raise MachineError("torch sees no GPU; --rehearse runs on the CPU")
        contenders = _contenders(peers, files, only)
        output.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack, torch.no_grad(), torch._dynamo.config.patch(cache_size_limit=256):
            if library:
                stack.enter_context(use_library(library, device.type))
            results = _run(contenders, cases, device, peers, locations, 60 * minutes)
    except (DetrtError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(getattr(error, "exit_status", InputError.exit_status)) from error
    _report(results, output)
    ours = {entry.status for case in cases for entry in case.entries if entry.contender == OURS.name}
    raise SystemExit(0 if ours <= {"ok", "skipped"} else 1)


if __name__ == "__main__":
    main()
