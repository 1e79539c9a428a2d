"""How much a check saw, and whether that is enough for a pass to mean much."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from detrt.parity.evidence import BOXES, SCORES, DetectionErrors, Evidence
from detrt.parity.limits import AGREEING, DETECTED, ENOUGH_DETECTIONS, ENOUGH_IMAGES
from detrt.parity.outputs import read_outputs
from detrt.parity.reference import Reference
from detrt.parity.results import Scoring, Step
from detrt.parity.samples import GENERATED, RANDOM, Samples
from detrt.parity.sampling import DEFAULT_COUNT

_LEAST_AP = 1.0
_NOT_THE_ORIGINAL = (
    "It was compared with a file that detrt had already changed, whose own faults cannot show. Start from the original "
    "model, or check the file against it with detrt parity."
)


@dataclass(frozen=True)
class Coverage:
    detections: int
    classes: int
    shortfalls: list[str]
    needs_images: bool = False


def measure_coverage(reference: Reference, noise: Evidence | None, scoring: Scoring | None) -> Coverage:
    samples, first_copies = reference.samples, reference.samples.first_copies()
    rows = [row for row in range(len(samples)) if first_copies.get(row, row) == row]  # A copy shows nothing new.
    images = [(reference.outputs[row], samples.sizes[row]) for row in rows]
    read = [read_outputs(outputs, size, reference.conventions, required=False).detections for outputs, size in images]
    lists = [detections.ranked(len(detections.boxes)) for detections in read if detections]
    if not lists:
        advice = "Describe them with --outputs logits=NAME,boxes=NAME or the like."
        return Coverage(0, 0, [f"The outputs are of no known family, so no detections were compared. {advice}"])
    labels = np.concatenate([np.asarray(ranked.labels) for ranked in lists])
    detected = labels[np.concatenate([ranked.scores[:, 0] >= DETECTED for ranked in lists])]
    classes = len(np.unique(detected))
    all_classes = read[0].scores.shape[1] if read[0] and read[0].labels is None else labels.max(initial=0) + 1
    steady = len(detected)
    if noise and noise.detections:
        steady = min(steady, int((_agree(noise.detections) & (noise.detections.scores >= DETECTED)).sum()))
    different = sum(row % samples.views == 0 for row in rows)
    shortfalls = list(_too_little(samples, different, len(detected), steady, sees_all_classes=classes >= all_classes))
    needs_images = bool(shortfalls)
    shortfalls += [] if reference.is_true_original else [_NOT_THE_ORIGINAL]
    signature = reference.conventions.signature
    if reference.conventions.is_unknown("signature", "scores" if signature and signature.logits else ""):
        shortfalls.append(
            "Nothing shows what the outputs hold, so they may have been misread. "
            "Describe them with --scores, --columns, --box-format or --box-frame."
        )
    if scoring and scoring.original < _LEAST_AP:
        shortfalls.append(
            f"The original's AP is only {scoring.original:.2f}, so it has none to lose. See that the annotations are "
            "for this model's classes, and that its pixels are scaled as it expects."
        )
    return Coverage(len(detected), classes, shortfalls, needs_images)


def _too_little(
    samples: Samples, images: int, detections: int, steady: int, *, sees_all_classes: bool
) -> Iterator[str]:
    """`images` counts the different ones."""
    wanted = f"{DEFAULT_COUNT} or more images of your own, in which the model finds objects"
    is_made_up = samples.origin in (GENERATED, RANDOM)
    advice = f"Give it {wanted}, with --images DIR." if is_made_up else f"Give it {wanted}."
    if samples.origin == RANDOM:
        yield "The model takes no image, so it was run on random inputs. Check the whole detector too."
    elif steady < (needed := ENOUGH_DETECTIONS * samples.views):
        unsteady = f", and rounding alone changes {detections - steady} of them" if steady < detections else ""
        yield f"It saw too few detections to judge: {detections}{unsteady}, and it needs {needed}. {advice}"
    elif images < ENOUGH_IMAGES:
        copies = f" without {samples.image_count - images} copies" if images < samples.image_count else ""
        yield f"It saw too few images to judge: {images}{copies}, and it needs {ENOUGH_IMAGES}. {advice}"
    elif is_made_up and not sees_all_classes:
        yield f"It saw too few of the model's classes to judge, since the pictures were generated. {advice}"


def _agree(table: DetectionErrors) -> np.ndarray:
    return (table.errors[BOXES] <= AGREEING[0]) & (table.errors[SCORES] <= AGREEING[1])


def count_steps(evidence: Evidence) -> Iterator[Step]:
    """Count, for each batch size, the detections that both sides have and those that only one has."""
    for batch in sorted({slot.batch for slot in evidence.slots}):
        matched = missing = extra = 0
        if table := evidence.detections:
            here, agree = table.slots[:, 1] == batch, _agree(table)
            matched = int((here & agree & (table.scores >= DETECTED)).sum())
            missing = int((here & ~agree & (table.pairs.expected_score >= DETECTED)).sum())
            extra = int((here & ~agree & (table.pairs.actual_score >= DETECTED)).sum())
        yield Step(batch, sum(slot.batch == batch for slot in evidence.slots), matched, missing, extra)
