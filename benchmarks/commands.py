"""Times each command that needs no GPU, from the shell and from Python, with its peak memory."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.scenes import annotated_scenes
from detrt.detection.images import read_image
from detrt.detection.video.writing import VideoWriter

# The second call shows what a program that keeps running pays, without the imports.
_CALLS = """
import json, resource, sys, time
from detrt.cli.main import cli

def call():
    cli.main(sys.argv[2:], standalone_mode=False)
    return time.time()

first = call()
kilobytes = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
print(json.dumps([first, call() if sys.argv[1] == "True" else None, kilobytes]))
"""
_VIDEO_SIZE, _VIDEO_RATE = (1280, 720), 25
_MOST_SAMPLES = 256


def _first_images(annotations: Path, images: Path, count: int, folder: Path) -> Path:
    """Link the first `count` annotated images into the folder, and return the path of their annotations."""
    data = json.loads(annotations.read_bytes())
    data["images"] = data["images"][:count]
    ids = {image["id"] for image in data["images"]}
    data["annotations"] = [entry for entry in data["annotations"] if entry["image_id"] in ids]
    for image in data["images"]:
        (folder / image["file_name"]).symlink_to(images.resolve() / image["file_name"])
    (path := folder / "truth.json").write_text(json.dumps(data))
    return path


def _write_video(path: Path, pictures: list[Path], count: int) -> Path:
    with closing(VideoWriter(path, _VIDEO_SIZE)) as writer:
        for number, picture in enumerate(islice(cycle(pictures), count)):
            writer.write(read_image(picture), number / _VIDEO_RATE)
    return path


def _jobs(model: str, truth: Path, count: int, folder: Path) -> Iterator[tuple[str, list[object]]]:
    """Each job may read what an earlier one wrote."""
    images, half, engine = truth.parent, folder / "half.onnx", folder / "model.engine"
    pictures, checked = sorted(set(images.iterdir()) - {truth}), ["--images", truth.parent]
    onnx = Path(model) if model.endswith(".onnx") else folder / "model.onnx"
    if onnx != Path(model):
        yield "export", ["export", model, "-o", onnx]
    yield "inspect", ["inspect", onnx]
    yield "swap", ["swap", onnx, "-o", folder / "swapped.onnx"]
    yield "swap fp16", ["swap", onnx, "-o", half, "--precision", "fp16"]
    yield "swap frames", ["swap", onnx, "-o", folder / "frames.onnx", "--frames", "720x1280"]
    yield "swap int8", ["swap", onnx, "-o", folder / "int8.onnx", "--precision", "int8", *checked]
    yield "parity", ["parity", model, half, *checked, "--samples", min(count, _MOST_SAMPLES)]
    yield "build", ["build", model, "-o", engine, *checked]
    yield "rebuild", ["build", f"{engine}.swapped.onnx", "-o", folder / "again.engine"]
    yield "deepstream", ["deepstream", model, "-o", folder / "deepstream", *checked]
    yield "triton", ["triton", engine, "-o", folder / "models"]
    yield "detect one", ["detect", onnx, pictures[0]]
    yield "detect folder", ["detect", onnx, images]
    yield "detect video", ["detect", onnx, _write_video(folder / "video.mp4", pictures, count)]
    yield "eval", ["eval", onnx, "--annotations", truth, "--images", images, "--match", "order"]


def _measure(arguments: list[object], *, twice: bool) -> str:
    """Return the seconds from a process's start, the seconds of a second call, and the largest process's peak GB."""
    start = time.time()
    words = [sys.executable, "-c", _CALLS, str(twice), *map(str, arguments)]
    run = subprocess.run(words, capture_output=True, text=True)
    if run.returncode:
        return "failed: " + " ".join((run.stderr + run.stdout).split())[-300:]
    first, second, kilobytes = json.loads(run.stdout.splitlines()[-1])
    from_python = f"{second - first:7.1f} s from Python" if second else ""
    return f"{first - start:7.1f} s {kilobytes * 1024 / 1e9:6.2f} GB {from_python}"


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True)
@click.option("--images", type=click.Path(exists=True, file_okay=False, path_type=Path), help="[default: scenes]")
@click.option("--annotations", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="For the images.")
@click.option("--count", type=click.IntRange(1), default=32, show_default=True, help="How many images and frames.")
@click.option("--skip", multiple=True, metavar="JOB", help='A job to leave out, such as "swap int8".')
@click.option("--python/--no-python", default=True, help="Also time a second call in one process.")
def main(
    models: tuple[str, ...],
    images: Path | None,
    annotations: Path | None,
    count: int,
    skip: tuple[str, ...],
    python: bool,
) -> None:
    if (images is None) != (annotations is None):
        raise click.UsageError("--images and --annotations go together")
    for model in models:
        with TemporaryDirectory() as name:
            (pictures := Path(name, "pictures")).mkdir()
            if images and annotations:
                truth = _first_images(annotations, images, count, pictures)
            else:
                truth = annotated_scenes(pictures, count)
            for job, arguments in _jobs(model, truth, count, Path(name)):
                if job not in skip:
                    click.echo(f"{Path(model).name}  {job:14}{_measure(arguments, twice=python)}")


if __name__ == "__main__":
    main()
