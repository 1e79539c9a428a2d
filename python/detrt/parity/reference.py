"""Reference data: inputs, and what the original gave for them. Saved, it checks an engine on a machine without torch.

The file is a NumPy `.npz` with no pickled objects. Its `meta` entry is JSON and has the format's version.
"""

import json
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from detrt.description import Description
from detrt.detection.signatures import recognize
from detrt.errors import InputError, first_line
from detrt.graph.runtime import Arrays
from detrt.parity.samples import Samples

FORMAT = 1
_GROUPS = ("batched", "shared", "outputs")


@dataclass(frozen=True)
class Reference:
    original: str
    """What gave the outputs, in words."""
    description: Description
    samples: Samples
    outputs: Arrays
    """A row for each image."""


class _Meta(BaseModel):
    format: int
    original: str
    description: Description
    origin: str
    sizes: list[tuple[int, int]]


def join(results: Sequence[Arrays], description: Description) -> Arrays:
    """The detection outputs of several batches as one."""
    names = recognize(results[0], description).roles().values()
    return {name: np.concatenate([result[name] for result in results]) for name in names}


def record(
    original: str, run: Callable[[Arrays], Arrays], batch: int, samples: Samples, description: Description
) -> Reference:
    outputs = join([run(samples.feeds(images)) for images in samples.batches(batch)], description)
    return Reference(original, description, samples, {name: a[: len(samples.sizes)] for name, a in outputs.items()})


def save(reference: Reference, path: Path) -> None:
    samples = reference.samples
    meta = _Meta(
        format=FORMAT,
        original=reference.original,
        description=reference.description,
        origin=samples.origin,
        sizes=samples.sizes,
    )
    groups = zip(_GROUPS, (samples.batched, samples.shared, reference.outputs), strict=True)
    arrays = {f"{group}/{name}": array for group, members in groups for name, array in members.items()}
    with path.open("wb") as file:
        np.savez(file, meta=np.array(meta.model_dump_json()), **arrays)  # type: ignore[arg-type]


def load(path: Path) -> Reference:
    try:
        with path.open("rb") as file:
            stored = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        fields = json.loads(stored.pop("meta").item())
        if fields["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer detrt: upgrade to read it")
        meta = _Meta.model_validate(fields)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not detrt's reference data, or is cut short ({first_line(error)})") from error
    batched, shared, outputs = (
        {key.partition("/")[2]: array for key, array in stored.items() if key.partition("/")[0] == group}
        for group in _GROUPS
    )
    rows = {array.shape[:1] for array in (*batched.values(), *outputs.values())}
    if not (meta.sizes and batched and outputs) or rows != {(len(meta.sizes),)}:
        raise InputError(f"{path} is damaged: it does not hold inputs and outputs for each of its images")
    return Reference(meta.original, meta.description, Samples(meta.origin, meta.sizes, batched, shared), outputs)
