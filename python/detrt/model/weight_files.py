"""Reading the weights of a transformers folder, from one file or from shards."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from detrt.errors import InputError, first_line
from detrt.files import check_file, check_size, read_settings
from detrt.model.pickles import MAX_CHECKPOINT_BYTES, load_pickled

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""The first is preferred. Either may instead be shards, which are listed in a file with `INDEX` added to that name."""
INDEX = ".index.json"

_Settings = TypeVar("_Settings", bound=BaseModel)


class _Index(BaseModel):
    weight_map: dict[str, str] = Field(min_length=1)


def read_json(path: Path, kind: type[_Settings]) -> _Settings:
    try:
        return kind.model_validate_json(read_settings(path))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join([str(path), *map(str, problem["loc"]), problem["msg"]])) from error


def find_weights(folder: Path) -> Path | None:
    """Return the file that holds the weights, or that lists their shards."""
    paths = (folder / (name + ending) for name in WEIGHT_FILES for ending in ("", INDEX))
    return next((path for path in paths if path.exists()), None)


def shard_names(index: Path) -> list[str]:
    names = sorted(set(read_json(index, _Index).weight_map.values()))
    if outside := [name for name in names if Path(name).name != name or "\0" in name]:
        raise InputError(f"{index}: the shard {outside[0]!r} is not a file of that folder")
    return names


def read_weights(folder: Path) -> tuple[list[Path], dict[str, Tensor]]:
    """Return the files that were read, beginning with one that holds weights, and the weights."""
    path = find_weights(folder) or folder / WEIGHT_FILES[0]
    shards = [folder / name for name in shard_names(path)] if path.name.endswith(INDEX) else [path]
    check_size(path, sum(check_file(shard, MAX_CHECKPOINT_BYTES) for shard in shards), MAX_CHECKPOINT_BYTES)
    weights: dict[str, Tensor] = {}
    for shard in shards:
        part = _read_file(shard)
        if repeated := sorted(part.keys() & weights.keys()):
            raise InputError(f"{shard} holds {repeated[0]}, and so does another shard")
        weights |= part
    return list(dict.fromkeys([*shards, path])), weights


def _read_file(path: Path) -> dict[str, Tensor]:
    if path.suffix != ".safetensors":
        stored = load_pickled(path).content
        if not isinstance(stored, Mapping) or not all(isinstance(value, Tensor) for value in stored.values()):
            raise InputError(f"{path} holds more than weights, and detrt runs no code from a file")
        return {str(name): tensor for name, tensor in stored.items()}
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is cut short or damaged ({first_line(error)})") from error
