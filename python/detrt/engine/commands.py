"""The shell commands that build an engine again, and that load it in NVIDIA's tools."""

import shlex
from dataclasses import astuple
from pathlib import Path

from detrt.engine.manifest import Manifest, kept_files
from detrt.shapes import BatchRange, format_shape


def _word(path: Path) -> str:
    """A path that no program takes for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def rebuild_command(engine: Path, made: Manifest, batch: BatchRange) -> str:
    """From the files that `build` kept beside the engine. It needs no torch."""
    graph, reference = map(_word, kept_files(engine))
    words = ["detrt", "build", graph, "--reference", reference]
    name, given = next(iter(made.inputs.items()))
    if given.free_batch and batch.max > 1:
        for flag, size in zip(("--min-shapes", "--opt-shapes", "--max-shapes"), astuple(batch), strict=True):
            words += [flag, f"{name}:{format_shape(given.at_batch(size))}"]
    words += ["--precision", made.precision] if made.precision != "fp16" else []
    words += ["--end-to-end"] if made.end_to_end else []
    return shlex.join(words + (["--embed-plugin"] if made.attention.embedded else []))


def loading_commands(engine: Path, made: Manifest) -> dict[str, str]:
    """A command for each tool, by its name."""
    shapes = {name: given.at_batch(made.batch.opt) for name, given in made.inputs.items() if given.free_batch}
    rtx, plugin = made.runtime.module == "tensorrt_rtx", made.attention.plugin_library
    trtexec = ["tensorrt_rtx" if rtx else "trtexec", f"--loadEngine={engine}"]
    polygraphy = ["POLYGRAPHY_USE_TENSORRT_RTX=1"] if rtx else []
    polygraphy += ["polygraphy", "run", _word(engine), "--model-type", "engine", "--trt"]
    if made.attention.embedded:
        trtexec.append("--versionCompatible")  # This is how trtexec is told to allow host code.
    elif plugin:
        trtexec.append(f"--staticPlugins={plugin}")
        polygraphy += ["--plugins", str(plugin)]
    if shapes:
        trtexec.append(
            "--shapes="
            + ",".join(f"'{n}':{format_shape(s)}" if ":" in n else f"{n}:{format_shape(s)}" for n, s in shapes.items())
        )
        polygraphy += ["--input-shapes", *(f"{name}:[{','.join(map(str, shape))}]" for name, shape in shapes.items())]
    return {trtexec[0]: shlex.join(trtexec), "Polygraphy": shlex.join(polygraphy)}
