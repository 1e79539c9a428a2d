"""Filling one image's row of a detector's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Preprocessing
from detrt.detection.resizing import fitted_size, preprocess_into
from detrt.errors import InputError
from detrt.shapes import format_shape
from detrt.tensors import TensorSpec, input_roles, require_image


@dataclass(frozen=True)
class Placement:
    """The width and height that the model's whole input covers, in the image's own pixels."""

    extent: tuple[float, float]

    @property
    def rounded(self) -> tuple[int, int]:
        return round(self.extent[0]), round(self.extent[1])


class Feeder:
    """Knows an image input, an input of image sizes as width and height, and a mask of real pixels."""

    def __init__(self, inputs: Mapping[str, TensorSpec], preprocessing: Preprocessing) -> None:
        self._inputs, self._preprocessing = inputs, preprocessing
        roles = input_roles(inputs)
        self._sizes = [name for name, role in roles.items() if role == "sizes"]
        if "image" not in roles.values() or "other" in roles.values():
            listed = ", ".join(f"{name}:{format_shape(spec.shape)}" for name, spec in inputs.items())
            raise InputError(
                f"the inputs ({listed}) are not a whole detector's: an image of one or three channels, "
                "and perhaps its size or a pixel mask"
            )
        self._image, self._layout = require_image(inputs, "detecting")

    def clear(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Give new arrays values that a model can run on. A mask keeps them."""
        for name in self._inputs:
            arrays[name].fill(name != self._image)

    def fill(self, arrays: Mapping[str, NDArray[Any]], row: int, image: Image.Image) -> Placement:
        planes = self._layout.planes(arrays[self._image][row])
        preprocess_into(planes, image, self._preprocessing)
        _, height, width = planes.shape
        covered = fitted_size(image.size, (height, width), self._preprocessing)
        placement = Placement((image.width * width / covered[0], image.height * height / covered[1]))
        for name in self._sizes:
            arrays[name][row] = np.array(placement.rounded)
        return placement
