"""Comparing what a candidate gives for each image with what the original gave."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Signature
from detrt.detection.signatures import signature_by_names
from detrt.parity.elements import element_errors, row_errors
from detrt.parity.evidence import BOXES, SCORES, Evidence, ImageEvidence, Slot
from detrt.parity.outputs import ImageOutputs, read_outputs, split_like, unexpected_values, with_own_rows
from detrt.parity.pairing import Floats, Pairs, pair
from detrt.parity.reference import Reference
from detrt.shapes import format_shape
from detrt.tensors import Arrays


class Comparer:
    def __init__(self, reference: Reference, signature: Signature | None = None) -> None:
        """The `signature` is the candidate's, if it states one."""
        self.reference = reference
        self._conventions = replace(reference.conventions, signature=signature or reference.conventions.signature)
        images = zip(reference.outputs, reference.samples.sizes, strict=True)
        self._originals = [read_outputs(o, size, reference.conventions, required=False) for o, size in images]
        first = self._originals[0]
        self._attached = [n for n in first.others if all(image.has_row_per_detection(n) for image in self._originals)]
        """These outputs, such as masks, follow their detection."""
        self._ragged = [n for n in first.others if len({image.others[n].shape for image in self._originals}) > 1]
        """These outputs have a length that follows the image."""
        self._signature, self._names = first.signature, list(reference.outputs[0])
        """These are the candidate's, as they were last seen."""
        self._first_copies = reference.samples.first_copies()
        self.compared: dict[str, None] = {}
        """These are the candidate's outputs that have been compared, in order."""

    def compare_batch(self, images: Sequence[int], outputs: Arrays) -> list[ImageEvidence]:
        """The `outputs` are the candidate's for these images of the reference."""
        self._names = list(outputs)
        parts = with_own_rows(split_like(outputs, images, self.reference.outputs), outputs, self._conventions.signature)
        slots = (Slot(image, len(images), place) for place, image in enumerate(images))
        return [self.compare(slot, part) for slot, part in zip(slots, parts, strict=True)]

    def compare(self, slot: Slot, outputs: Arrays) -> ImageEvidence:
        ours, size = self._originals[slot.image], self.reference.samples.sizes[slot.image]
        if fault := self._batch_fault(slot, outputs):
            return ImageEvidence(slot, None, {}, {}, fault)
        theirs = read_outputs(outputs, size, self._conventions, required=ours.detections is not None)
        self._signature = theirs.signature
        shared = [name for name in theirs.others if name in ours.others]
        if fault := self._lacking(ours) or self._not_finite(slot, outputs) or self._misshapen(ours, theirs, shared):
            return ImageEvidence(slot, None, {}, {}, fault)
        pairs, errors = None, {}
        elements: dict[tuple[str, str], float] = {}
        if ours.detections and theirs.detections and theirs.signature:
            pairs = pair(ours.detections, theirs.detections)
            errors = {BOXES: pairs.box_errors(), SCORES: pairs.score_errors()}
            self.compared |= dict.fromkeys(theirs.signature.roles().values())
        for name in shared:
            expected, actual = ours.others[name], theirs.others[name]
            if pairs is not None and name in self._attached:
                errors[repr(name)] = _attached_errors(pairs, expected[0], actual[0])
            elif slot.place == 0 or name not in self._ragged:  # A whole batch's list may hold each image's place.
                found = element_errors(expected, actual, varies_in_length=name in self._ragged)
                elements |= {(name, kind): error for kind, error in found.items()}
            self.compared[name] = None
        # Copies of one picture have the same errors, which must count once.
        slot = slot._replace(image=self._first_copies.get(slot.image, slot.image))
        return ImageEvidence(slot, pairs, errors, elements)

    def shortfalls(self) -> list[str]:
        """Say which of the candidate's outputs were never compared, and why."""
        names, ours = [name for name in self._names if name not in self.compared], self.reference.outputs[0]
        reasons = {
            "The original has nothing to compare with {}. Use one that has.": [n for n in names if n not in ours],
            "{} could not be cut into each image's part. Check a batch of 1 too.": [n for n in names if n in ours],
        }
        return [reason.format(", ".join(outputs)) for reason, outputs in reasons.items() if outputs]

    def output_of(self, measure: str) -> str:
        """Name the candidate's output in which a measure's errors lie."""
        signature = self._signature
        if signature is None or measure not in (BOXES, SCORES):
            return next(name for name in self._names if repr(name) == measure)
        return signature.rows or (signature.boxes if measure == BOXES else signature.logits or signature.scores) or ""

    def _batch_fault(self, slot: Slot, outputs: Arrays) -> str | None:
        """Find an output of detections that could not be cut into one part for each image."""
        signature = signature_by_names(self._names, self._conventions)
        if signature is None or slot.batch == 1:
            return None
        for name in signature.roles().values():
            if name not in outputs or (outputs[name].shape[:1] != (1,) and not signature.counts):
                return f"{name} does not have a row for each image"
        return None

    def _lacking(self, ours: ImageOutputs) -> str | None:
        """A candidate with another family's outputs, as under `--end-to-end`, is not meant to have the rest."""
        lacking = [name for name in ours.others if name not in self._names]
        return (
            f"it lacks the original's {', '.join(lacking)}" if lacking and ours.signature == self._signature else None
        )

    def _not_finite(self, slot: Slot, outputs: Arrays) -> str | None:
        for name, array in self.reference.outputs[slot.image].items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                return f"the original's {name} holds NaN"
        ours, theirs = (s.roles() if s else {} for s in (self._originals[0].signature, self._signature))
        counterparts = {name: ours[role] for role, name in theirs.items() if role in ours}
        for name, array in outputs.items():
            other = counterparts.get(name, name)
            if values := unexpected_values(array, [image[other] for image in self.reference.outputs if other in image]):
                return f"{name} holds {values}"
        return None

    def _misshapen(self, ours: ImageOutputs, theirs: ImageOutputs, shared: list[str]) -> str | None:
        tables = [
            side.detections.scores for side in (ours, theirs) if side.detections and side.detections.labels is None
        ]
        if len(tables) == 2 and tables[0].shape != tables[1].shape:
            expected, actual = (f"{queries} queries of {classes} classes" for queries, classes in map(np.shape, tables))
            return f"it has {actual}, and the original {expected}"
        for name in shared:
            wanted, shape = ours.others[name].shape, theirs.others[name].shape
            if name in self._attached and theirs.detections:
                wanted = (1, len(theirs.detections.boxes), *wanted[2:])
            if shape != wanted and (name in self._attached or name not in self._ragged):
                return f"{name} is {format_shape(shape)} for one image, and should be {format_shape(wanted)}"
        return None


def _attached_errors(pairs: Pairs, expected: NDArray[Any], actual: NDArray[Any]) -> Floats:
    """Compare each detection's mask or keypoints with its partner's, once for each query."""
    errors, rows = np.full(len(pairs), np.nan), pairs.is_paired & pairs.is_best_class
    errors[rows] = row_errors(expected[pairs.expected_row[rows]], actual[pairs.actual_row[rows]])
    return errors


def measure_noise(reference: Reference) -> Evidence | None:
    """Compare the original with its dithered self, to see how much sound rounding disturbs this model."""
    if reference.dithered is None:
        return None
    comparer = Comparer(reference)
    return Evidence.of([comparer.compare(Slot(n, 1, 0), outputs) for n, outputs in enumerate(reference.dithered)])
