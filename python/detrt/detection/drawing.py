"""Pictures with their boxes drawn."""

import numpy as np
from PIL import Image, ImageDraw

from detrt.detection.boxes import Boxes
from detrt.detection.fonts import Font, default_font, font_for

_GOLDEN_ANGLE = 137.5
"""Hues this far apart stay distinct for many classes."""
_MASK_OPACITY = 100
"""This is out of 255."""


def draw_boxes(image: Image.Image, boxes: Boxes) -> Image.Image:
    """A copy of an RGB image. Labels lie over boxes, and the best on top."""
    picture = image.copy()
    pen, unit = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    corners = boxes.xyxy.reshape(-1, 2, 2).clip(0, (picture.width - 1, picture.height - 1))
    corners.sort(axis=1)
    colours = [f"hsl({class_id * _GOLDEN_ANGLE % 360:.0f}, 90%, 65%)" for class_id in boxes.class_id]
    named = zip(boxes.class_name, boxes.class_id, boxes.confidence, strict=True)
    labels = [_label(name, class_id, confidence, 6 + 5 * unit) for name, class_id, confidence in named]
    rows = list(zip(corners.reshape(-1, 4).tolist(), colours, labels, strict=True))[::-1]
    for mask, colour in zip(boxes.coarse_masks or (), colours, strict=False):
        picture.paste(colour, Image.fromarray(mask * np.uint8(_MASK_OPACITY)))
    for box, colour, _ in rows:
        pen.rectangle(box, outline=colour, width=unit + 1)
    for box, colour, (label, font) in rows:
        _, _, width, height = (side + 2 * unit for side in pen.textbbox((0, 0), label, font))
        left, top = max(0, min(box[0], picture.width - width)), max(0, box[1] - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + unit, top), label, "black", font)
    return picture


def _label(name: str, class_id: int, confidence: float, size: int) -> tuple[str, Font]:
    """Return the text and its font. A name that no font can draw gives way to the class's id."""
    font = font_for(name, size)
    return f"{name if font else class_id} {confidence:.2f}", font or default_font(size)
