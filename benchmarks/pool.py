"""A trained detector with a pool of annotated images, for `benchmarks/check.py`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from detrt import CheckOptions, ModelOptions
from detrt.conventions import Signature
from detrt.detection.annotations import Truth, read_annotations
from detrt.detection.boxes import Boxes
from detrt.detection.categories import match_classes
from detrt.detection.images import find_images
from detrt.detection.scenes import CLASS_NAMES, draw_scene
from detrt.detection.scoring import Scores, found_rows, score
from detrt.detection.signatures import Detections, read_batch
from detrt.graph.compile import ATTENTION_PASSES, optimization_passes, run_passes
from detrt.graph.network import Network
from detrt.options import MAX_SAMPLES
from detrt.parity.comparer import Comparer
from detrt.parity.evidence import ImageEvidence, Slot
from detrt.parity.graph_runner import GraphRunner
from detrt.parity.reference import record_outputs
from detrt.parity.sampling import make_samples
from detrt.progress import silent
from detrt.sources.names import Model
from detrt.sources.original import open_original
from detrt.tensors import Arrays

_SCENE_SEED = 1000
_BEST_CLASSES = 4


class Pool:
    def __init__(self, model: Model, options: ModelOptions, images: Path, truth: Truth) -> None:
        """The `truth` numbers the images in the order of their names."""
        original = open_original(model, options, {}, silent)
        usual = make_samples(original.inputs, original.conventions.preprocessing, CheckOptions(images=images))
        self.views = usual.views
        """Each image takes this many rows, as it does in a check with default settings."""
        self._reference = original.record(CheckOptions(images=images, samples=MAX_SAMPLES), silent, self.views)
        feeds = usual.smallest_feeds(original.inputs)
        self.network = run_passes(original.network(), [*ATTENTION_PASSES, *optimization_passes(True, "fp16", feeds)])
        self.original = self._read(self._reference.outputs)
        self.noise = self.compare(self._read(self._reference.dithered or []))
        self._truth, first = truth, self.original[0]
        class_count = first.scores.shape[1] if first.labels is None else None
        _, self._categories = match_classes(original.conventions, class_count, truth, None)

    def run(self, edit: Callable[[Network], None] | None = None) -> list[Detections]:
        """Return the FP16 graph's detections in each image, after the `edit`."""
        network = self.network.copy()
        if edit:
            edit(network)
        return self._read(record_outputs(GraphRunner(network), self._reference.samples, "", silent))

    def compare(self, results: Sequence[Detections]) -> list[ImageEvidence]:
        labels = None if results[0].labels is None else "labels"
        comparer = Comparer(
            self._reference, Signature(boxes="boxes", scores="scores", labels=labels, box_format="xyxy")
        )
        return [comparer.compare(Slot(number, 1, 0), _as_outputs(found)) for number, found in enumerate(results)]

    def average_precision(self, results: Sequence[Detections]) -> float:
        return 100 * (self._score(results).metrics["AP"] or 0)

    def telling_classes(self) -> tuple[list[int], int, int]:
        """Return the classes with the highest AP, the one with the most objects, and the count of classes."""
        classes = {category: label for label, category in self._categories.items()}
        by_name = self._score(self.original).by_category
        best = sorted(classes, key=lambda category: -by_name.get(self._truth.categories[category], 0))
        commonest = int(np.bincount(self._truth.objects[:, 1].astype(int)).argmax())
        return [classes[category] for category in best[:_BEST_CLASSES]], classes[commonest], max(self._categories) + 1

    def _read(self, outputs: Sequence[Arrays]) -> list[Detections]:
        images = zip(outputs, self._reference.samples.sizes, strict=True)
        return [read_batch(image, [size], self._reference.conventions)[0] for image, size in images]

    def _score(self, results: Sequence[Detections]) -> Scores:
        rows, images = [], list(zip(results, self._reference.samples.sizes, strict=True))[:: self.views]
        for number, (found, size) in enumerate(images):
            ranked = found.ranked(len(found.boxes))
            kept = ranked.scores[:, 0] > 0
            xyxy, scores = (
                (ranked.boxes[kept] * (size * 2)).astype(np.float32),
                ranked.scores[kept, 0].astype(np.float32),
            )
            boxes = Boxes("", xyxy, scores, np.asarray(ranked.labels)[kept].astype(np.int64))
            rows.append(found_rows(number, boxes, self._categories))
        return score(self._truth, np.concatenate(rows))


def _as_outputs(found: Detections) -> Arrays:
    if found.labels is None:
        return {"boxes": found.boxes[None], "scores": found.scores[None]}
    return {"boxes": found.boxes[None], "scores": found.scores.T, "labels": found.labels[None]}


def photograph_pool(model: Path, options: ModelOptions, folder: Path) -> Pool:
    """The `folder` holds `images` and `instances.json`."""
    dataset, files = read_annotations(folder / "instances.json", folder / "images"), find_images(folder / "images")
    objects = dataset.truth.objects.copy()
    objects[:, 0] = np.array([files.index(file) for file in dataset.files])[objects[:, 0].astype(int)]
    return Pool(model, options, folder / "images", Truth(dataset.truth.categories, objects))


def demo_pool() -> Pool:
    rng, objects = np.random.default_rng(_SCENE_SEED), []
    with TemporaryDirectory() as folder:
        for number in range(MAX_SAMPLES):
            scene = draw_scene(rng)
            scene.image.save(Path(folder, f"{number:03}.png"))
            for (left, top, right, bottom), label in zip(scene.xyxy.tolist(), scene.class_id.tolist(), strict=True):
                width, height = right - left, bottom - top
                objects.append((number, label, left, top, width, height, width * height, 0))
        return Pool("demo", ModelOptions(), Path(folder), Truth(dict(enumerate(CLASS_NAMES)), np.array(objects)))
