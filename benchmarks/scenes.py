"""Generated pictures for the demo, with their annotations."""

import json
from pathlib import Path

import numpy as np

from detrt.detection.scenes import CLASS_NAMES, draw_scene


def annotated_scenes(folder: Path, count: int) -> Path:
    """Write the pictures into the folder, and return the path of their COCO annotations."""
    rng, images, objects = np.random.default_rng(2), [], []
    for number in range(count):
        scene = draw_scene(rng)
        scene.image.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png"})
        for (left, top, right, bottom), label in zip(scene.xyxy.tolist(), scene.class_id.tolist(), strict=True):
            objects.append({"image_id": number, "category_id": label, "bbox": [left, top, right - left, bottom - top]})
    categories = [{"id": label, "name": name} for label, name in enumerate(CLASS_NAMES)]
    path = folder / "truth.json"
    path.write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return path
