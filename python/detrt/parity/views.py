"""Further views of a user's image. They show a check its objects in other places and at other sizes, and new ones."""

import numpy as np
from PIL import Image, ImageChops, ImageOps

MAX_VIEWS = 6
_ELEMENTS = 2**26
"""All views together have up to this many input elements, so that a small model gets several and a large one one."""
_LEAST_SIDE = 0.6


def view_count(image_count: int, elements_per_image: int) -> int:
    """Return how many views each image gets, counting the image itself."""
    return max(1, min(MAX_VIEWS, _ELEMENTS // (image_count * elements_per_image)))


def other_view(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Crop the image, perhaps mirror it, and shift it so that what leaves one edge comes in at the other."""
    size = np.ceil(rng.uniform(_LEAST_SIDE, 1, 2) * image.size).astype(int)
    corner = rng.integers(0, np.array(image.size) - size + 1)
    left, top, right, bottom = np.concatenate([corner, corner + size]).tolist()
    view = image.crop((left, top, right, bottom))
    return ImageChops.offset(ImageOps.mirror(view) if rng.random() < 0.5 else view, *rng.integers(0, size).tolist())
