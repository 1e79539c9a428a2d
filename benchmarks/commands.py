#!/usr/bin/env python3
"""Times each command that needs no GPU, from the shell and from Python, on checkpoints and a folder of images."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

# The second call shows what a program that keeps running pays, without the imports.
_TWICE = """
import json, sys, time
from detrt.cli.main import cli
cli.main(sys.argv[1:], standalone_mode=False)
start = time.perf_counter()
cli.main(sys.argv[1:], standalone_mode=False)
print(json.dumps(time.perf_counter() - start))
"""


def _jobs(model: str, images: Path, folder: Path) -> Iterator[tuple[str, list[object]]]:
    exported, half = folder / "model.onnx", folder / "half.onnx"
    yield "export", ["export", model, "-o", exported]
    yield "inspect", ["inspect", exported]
    yield "swap", ["swap", exported, "-o", folder / "swapped.onnx"]
    yield "swap --precision fp16", ["swap", exported, "-o", half, "--precision", "fp16"]
    yield "parity, FP16", ["parity", model, half, "--images", images]
    yield "build", ["build", model, "-o", folder / "model.engine", "--images", images]
    yield "detect, ONNX, 1 image", ["detect", exported, min(images.iterdir())]


def _run(*arguments: object) -> tuple[float, float, str]:
    """Seconds, the peak resident memory in GB of the largest process, and the output."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(output)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True)
@click.option("--images", type=click.Path(exists=True, file_okay=False, path_type=Path), required=True)
@click.option("--python/--no-python", default=True, help="Also time a second call in one process.")
def main(models: tuple[str, ...], images: Path, python: bool) -> None:
    table = Table("Model", "Command", "Seconds", "Peak GB", "Seconds from Python")
    for model in models:
        with TemporaryDirectory() as folder:
            for name, arguments in _jobs(model, images, Path(folder)):
                seconds, memory, _ = _run("-m", "detrt", *arguments)
                warm = f"{json.loads(_run('-c', _TWICE, *arguments)[2].splitlines()[-1]):.1f}" if python else ""
                row = Path(model).name, name, f"{seconds:.1f}", f"{memory:.2f}", warm
                click.echo("  ".join(row), err=True)
                table.add_row(*map(Text, row))
    Console().print(table)


if __name__ == "__main__":
    main()
