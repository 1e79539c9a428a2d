"""The masks of instance segmentation: finding them among a model's outputs, and bringing them to an image's size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Signature
from detrt.detection.feeding import Placement
from detrt.shapes import Shape


def find_masks(shapes: Mapping[str, Shape], signature: Signature) -> str | None:
    """Name the output that is called a mask, and has a picture for each box of each image."""
    boxes = shapes[signature.rows or signature.boxes or ""]
    fitting = (name for name, shape in shapes.items() if len(shape) == 4 and shape[:2] == boxes[:-1])
    return next((name for name in fitting if "mask" in name.lower()), None)


@dataclass(frozen=True, eq=False)
class CoarseMasks:
    """The masks of one image's detections, at the model's resolution. Each covers the model's whole input."""

    values: NDArray[np.float32]
    cutoff: float
    region: tuple[float, float]
    """The image takes this share of their width and height. The rest is padding."""
    size: tuple[int, int]
    """This is the image's width and height."""

    @classmethod
    def of(cls, output: NDArray[Any], rows: NDArray[np.intp], placement: Placement) -> "CoarseMasks":
        """Copy these rows of one image's output. It holds probabilities if all lie from 0 to 1, and else logits."""
        values = output[rows].astype(np.float32)
        are_probabilities = values.min(initial=0) >= 0 and values.max(initial=0) <= 1
        size = placement.image_size or placement.rounded
        width, height = np.minimum(np.divide(size, placement.canvas or placement.extent), 1)
        return cls(values, 0.5 if are_probabilities else 0, (width, height), size)

    def __iter__(self) -> Iterator[NDArray[np.bool_]]:
        """Yield each mask at the image's size. As in the models' own code, it is interpolated and then cut off."""
        for values in self.values:
            box = (0, 0, self.region[0] * values.shape[1], self.region[1] * values.shape[0])
            yield np.asarray(Image.fromarray(values).resize(self.size, Image.Resampling.BILINEAR, box)) > self.cutoff


def run_lengths(mask: NDArray[np.bool_]) -> dict[str, list[int]]:
    """Encode a mask as COCO does: the lengths of its runs, column by column, starting with the background."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return {"size": list(mask.shape), "counts": np.diff(changes, prepend=0, append=mask.size).tolist()}
