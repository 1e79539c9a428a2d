"""Reference data as a file: a NumPy `.npz` with no pickled objects, whose `meta` entry is JSON and has the version."""

import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Interval
from pydantic import BaseModel, PositiveInt

from detrt.conventions import Conventions, Preprocessing
from detrt.errors import InputError
from detrt.files import GIB, check_file, check_size
from detrt.files.stored import describe_damage, stored_version
from detrt.input_shapes import check_shapes
from detrt.options import CheckOptions
from detrt.parity.pixel_values import from_pixels, to_pixels
from detrt.parity.reference import Reference
from detrt.parity.samples import FramePictures, Samples
from detrt.shapes import MAX_BATCH, MAX_SIDE
from detrt.tensors import Arrays, TensorSpec, image_layout

FORMAT = 2
MAX_BYTES = 8 * GIB
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, TypeError, ValueError)
_Side = Annotated[int, Interval(gt=0, le=MAX_SIDE)]


class _Meta(BaseModel):
    format: int
    original: str
    is_true_original: bool
    description: Conventions
    origin: str
    sizes: list[tuple[int, int]]
    batch: Annotated[int, Interval(gt=0, le=MAX_BATCH)]
    views: PositiveInt = 1
    files: tuple[str, ...] = ()
    frame_size: tuple[_Side, _Side] | None = None


def save(reference: Reference, path: Path) -> None:
    samples = reference.samples
    meta = _Meta(
        format=FORMAT,
        original=reference.original,
        is_true_original=reference.is_true_original,
        description=reference.conventions,
        origin=samples.origin,
        sizes=samples.sizes,
        batch=reference.batch,
        views=samples.views,
        files=samples.files,
        frame_size=samples.frames.size if samples.frames else None,
    )
    pixels = _as_pixels(samples.batched, reference.conventions.preprocessing)
    batched = {name: array for name, array in samples.batched.items() if name not in pixels}
    groups = {"pixels": pixels, "batched": batched, "shared": samples.shared}
    groups["frames"] = {"pictures": samples.frames.pictures} if samples.frames else {}
    for kind, images in (("outputs", reference.outputs), ("dithered", reference.dithered or [])):
        groups |= {f"{kind}/{number}": outputs for number, outputs in enumerate(images)}
    arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
    check_size(path, sum(array.nbytes for array in arrays.values()), MAX_BYTES)
    with path.open("wb") as file:
        np.savez(file, meta=np.array(meta.model_dump_json()), **arrays)  # type: ignore[arg-type]


def _as_pixels(inputs: Arrays, preprocessing: Preprocessing) -> Arrays:
    """Return, as bytes, the inputs that can be scaled from bytes again without any change. They take a quarter."""
    found = {}
    for name, array in inputs.items():
        pixels = to_pixels(array, preprocessing) if array.dtype == np.float32 and image_layout(array.shape) else None
        if pixels is not None and all(
            np.array_equal(from_pixels(image[None], preprocessing)[0], scaled)
            for image, scaled in zip(pixels, array, strict=True)
        ):
            found[name] = pixels
    return found


def load(path: Path, options: CheckOptions | None = None) -> Reference:
    """The `options` must not ask for other inputs than the file holds."""
    if options and (options.images or options.samples or options.annotations):
        raise InputError(
            f"{path} holds its own inputs, so --images, --samples and --annotations cannot be used with it. "
            "For other images, start from the original model"
        )
    check_file(path, MAX_BYTES)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            check_size(path, sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()), MAX_BYTES)
            stored = dict(archive)
        fields = json.loads(stored.pop("meta").item())
        if stored_version(fields, FORMAT, path) == 1:
            fields["is_true_original"] = "not the true original" not in fields.get("original", "")
            stored = _from_format_1(stored)
        return _assemble(_Meta.model_validate(fields), stored, path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except MemoryError as error:
        # NumPy says which shape it could not allocate. One past the limit can only come from a damaged header.
        if math.prod(getattr(error, "shape", ())) > MAX_BYTES:
            raise InputError(f"{path} is damaged: it states an array that is larger than the file") from None
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is not detrt's reference data, or is cut short ({describe_damage(error)})") from error


def _from_format_1(stored: Arrays) -> Arrays:
    """Format 1 has one array for each output, with a row for each image."""
    inputs = {key: array for key, array in stored.items() if not key.startswith("outputs/")}
    outputs = _group(stored, "outputs")
    return inputs | {f"outputs/{n}/{name}": row[None] for name, array in outputs.items() for n, row in enumerate(array)}


def _group(stored: Arrays, name: str) -> Arrays:
    return {key.removeprefix(f"{name}/"): array for key, array in stored.items() if key.startswith(f"{name}/")}


def _assemble(meta: _Meta, stored: Arrays, path: Path) -> Reference:
    count, pixels, batched = len(meta.sizes), _group(stored, "pixels"), _group(stored, "batched")
    outputs, dithered = ([_group(stored, f"{kind}/{n}") for n in range(count)] for kind in ("outputs", "dithered"))
    has_inputs = {array.shape[:1] for array in (pixels | batched).values()} == {(count,)}
    has_inputs &= len(meta.files) * meta.views in (0, count)
    frames = FramePictures(meta.frame_size, stored["frames/pictures"]) if meta.frame_size else None
    has_inputs &= frames is None or (frames.pictures.ndim == 4 and frames.pictures.shape[::3] == (count, 3))
    has_outputs = all(image and image.keys() == outputs[0].keys() for image in outputs + dithered * any(dithered))
    if not (count and has_inputs and has_outputs and all(image_layout(array.shape) for array in pixels.values())):
        raise InputError(f"{path} is damaged: it does not hold inputs and outputs for each of its images")
    check_shapes({name: TensorSpec("", (None, *array.shape[1:])) for name, array in (pixels | batched).items()}, {})
    images = {name: from_pixels(array, meta.description.preprocessing) for name, array in pixels.items()}
    samples = Samples(
        meta.origin, meta.sizes, images | batched, _group(stored, "shared"), meta.views, meta.files, frames
    )
    return Reference(
        meta.original,
        meta.is_true_original,
        meta.description,
        samples,
        meta.batch,
        outputs,
        dithered if any(dithered) else None,
    )
