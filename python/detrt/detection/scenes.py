"""Generated pictures of discs, squares and triangles: the demo's data, and the default input of a check."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

CLASS_NAMES = ("disc", "square", "triangle")
MAX_SHAPES = 6
MAX_ASPECT = 3.0
MIN_CONTRAST = 60
"""A shape differs from the background under it by this much in some channel."""


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    xyxy: NDArray[np.float32]
    """Boxes in pixels, `[shapes, 4]`."""
    class_id: NDArray[np.int64]


def draw_scene(rng: np.random.Generator, *, side: int = 256, textured: bool = False) -> Scene:
    """A picture of about `side * side` pixels, of any aspect up to 3:1, with shapes that do not overlap.

    A `textured` picture has no flat regions, whose tokens would tie in a detector's query selection.
    """
    stretch = MAX_ASPECT ** rng.uniform(-0.5, 0.5)
    size = np.array([side * stretch, side / stretch]).round().astype(int)
    image = _background(rng, size, textured)
    pen = ImageDraw.Draw(image)
    boxes = np.empty((0, 4), np.float32)
    classes = []
    for _ in range(rng.integers(1, MAX_SHAPES + 1)):
        class_id = int(rng.integers(len(CLASS_NAMES)))
        outline = _outline(rng, CLASS_NAMES[class_id])
        outline *= np.exp(rng.uniform(np.log(0.07 * size.max()), np.log(0.7 * size.min())))
        outline += rng.uniform(0, size - outline.max(0))
        box = np.concatenate([outline.min(0), outline.max(0)]).astype(np.float32)
        if ((box[:2] < boxes[:, 2:]) & (boxes[:, :2] < box[2:])).all(1).any():
            continue
        behind = np.array(image.getpixel(tuple(outline.mean(0).astype(int).tolist())))
        while np.abs((colour := _colour(rng)) - behind).max() < MIN_CONTRAST:
            pass
        pen.polygon(outline.ravel().tolist(), fill=tuple(colour.tolist()))
        boxes = np.vstack([boxes, box])
        classes.append(class_id)
    if textured or rng.random() < 0.5:
        noise = rng.standard_normal((image.height, image.width, 3), np.float32) * np.float32(rng.uniform(2, 12))
        image = Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
    return Scene(image, boxes, np.array(classes, np.int64))


def _colour(rng: np.random.Generator) -> NDArray[np.int64]:
    """Any colour; drawing past the range makes black, white and pure colours common, as in real drawings."""
    return rng.integers(-50, 306, 3).clip(0, 255)


def _background(rng: np.random.Generator, size: NDArray[np.int64], textured: bool) -> Image.Image:
    unevenness = 35 if textured else rng.choice([0, 35])
    patches = _colour(rng) + rng.uniform(-unevenness, unevenness, (4, 4, 3))
    return Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize(size.tolist(), Image.Resampling.BILINEAR)


def _outline(rng: np.random.Generator, name: str) -> NDArray[np.float64]:
    """The shape's corners, touching both axes and with a longer side of 1."""
    turn = rng.uniform(0, 2 * np.pi) if rng.random() < 0.4 else 0.0
    if name == "triangle":
        corners = np.array([[rng.choice([0.5, rng.random()]), 0], [1, 1], [0, 1]]) * [1, rng.uniform(0.8, 1.1)]
    elif name == "square":
        corners = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
    else:
        angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        corners = np.stack([np.cos(angles), np.sin(angles)], 1)
    corners = corners @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]
    corners -= corners.min(0)
    return np.asarray(corners / corners.max())
