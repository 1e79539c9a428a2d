"""`detrt build`."""

import os
from pathlib import Path

from detrt.building.forms import END_TO_END, chosen_frames
from detrt.building.steps import BuildResult, build_checked_engine
from detrt.errors import out_of_memory_is_named
from detrt.options import BuildOptions, validated
from detrt.progress import Progress, silent
from detrt.sources.names import Model


@out_of_memory_is_named
def build(
    model: Model,
    output: str | os.PathLike[str] | None = None,
    options: BuildOptions | None = None,
    progress: Progress = silent,
) -> BuildResult:
    """Make an engine and check its graph against the model on the CPU, and then the engine itself if a GPU can run it.

    A failed check raises `ParityError`. Unless it all succeeds, no file is written or changed.
    """
    options = validated(options, BuildOptions)
    form = chosen_frames(options) or (END_TO_END if options.end_to_end else None)
    return build_checked_engine(model, None if output is None else Path(output), options, form, progress)
