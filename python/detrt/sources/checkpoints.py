"""Finding and loading the PyTorch checkpoint that a MODEL names."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from detrt.engine.manifest import kept_files
from detrt.errors import InputError
from detrt.options import ModelOptions
from detrt.progress import Notice, Progress
from detrt.requirements import PYTORCH, require_packages
from detrt.sources.conventions import with_options
from detrt.sources.names import Model, is_onnx

if TYPE_CHECKING:
    from detrt.model.checkpoint import Checkpoint

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".tar")


def load_checkpoint(model: Model, options: ModelOptions, progress: Progress) -> "Checkpoint":
    path = Path(model)
    local = os.path.exists(model)  # noqa: PTH110 (Path raises on long names, and takes "" for ".")
    on_hub = isinstance(model, str) and _HUB_ID.fullmatch(model) and path.suffix not in _CHECKPOINT_SUFFIXES
    if model != "demo" and not local and not on_hub:
        raise InputError(f"{os.fspath(model)!r}: no such file or folder")
    if local and path.suffix == ".engine":
        graph, _ = kept_files(path)
        raise InputError(f"{model} is an engine: name the model that it was built from, or {graph}")
    if local and (is_onnx(model) or path.suffix in (".safetensors", ".json", ".npz")):
        raise InputError(f"{model} is not a checkpoint: name a transformers folder or an upstream .pth file")
    require_packages("loading a checkpoint", PYTORCH)
    if options.describes_outputs:  # They are no error, since they may describe another model of the same command.
        progress(Notice(f"The outputs of {model} are known, so the options that describe outputs do not apply to it"))
        options = options.without_outputs()
    progress(f"Loading {model}")
    from detrt.model import transformers_folder, upstream

    if model == "demo":
        path = transformers_folder.DEMO
    elif not local:
        path = transformers_folder.download(str(model))
    loaded = transformers_folder.load_folder(path, options) if path.is_dir() else upstream.load_upstream(path, options)
    return replace(loaded, conventions=with_options(loaded.conventions, options))
