"""The shell commands that load an engine in NVIDIA's tools."""

import shlex
from pathlib import Path

from detrt.engine.manifest import Manifest
from detrt.files import as_argument
from detrt.shapes import format_shape


def loading_commands(engine: Path, manifest: Manifest) -> dict[str, str]:
    """Return the command that loads the engine in each tool, by the tool's name."""
    shapes = {name: spec.at_batch(manifest.batch.opt) for name, spec in manifest.inputs.items() if spec.free_batch}
    rtx, plugin = manifest.runtime.is_rtx, manifest.attention.plugin_library
    trtexec = ["tensorrt_rtx" if rtx else "trtexec", f"--loadEngine={engine}"]
    polygraphy = ["POLYGRAPHY_USE_TENSORRT_RTX=1"] if rtx else []
    polygraphy += ["polygraphy", "run", as_argument(engine), "--model-type", "engine", "--trt"]
    if manifest.attention.embedded:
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
