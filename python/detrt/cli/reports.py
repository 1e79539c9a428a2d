"""The parts of a result that several commands put into words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from detrt.conventions import SCALINGS, Conventions

if TYPE_CHECKING:
    from detrt.graph.report import LeftAlone, Quantization, Translation
    from detrt.parity.results import Check

NOTHING_SWAPPED = "No attention was swapped, so the model needs no plugin."
_NAMED_LAYERS = 6
"""`--json` names all the layers that were kept back."""


def assumed(settings: Iterable[str]) -> Iterator[str]:
    return (f"Assumed: {setting}" for setting in settings)


def conventions(known: Conventions) -> Iterator[str]:
    """Say how images go in and how outputs are read, with the source of each convention."""
    pixels, signature = known.of_model().preprocessing, known.signature
    if known.frames:
        yield f"Input: {known.frames}, as uint8 with the channels last. The graph resizes and scales them."
    named = (name for name, values in SCALINGS.items() if all(getattr(pixels, k) == v for k, v in values.items()))
    numbers = f"pixel * {pixels.scale:.6g}, less {_numbers(pixels.mean)}, over {_numbers(pixels.std)}"
    inputs = {
        "channels": pixels.channels.upper(),
        "mean": f"scaled as {next(named, numbers)}",
        "resize": "stretched" if pixels.resize == "stretch" else "padded",
        "resample": pixels.resample + ("" if pixels.antialias else " without antialiasing"),
    }
    outputs = {"scores": f"{known.scores} scores"} if signature is None or signature.logits else {}
    if signature:
        frame = "" if signature.frame == (1, 1) else f" in a frame of {signature.frame[1]:g}x{signature.frame[0]:g}"
        rows = f", rows of {','.join(signature.columns)}" if signature.columns else ""
        outputs["signature"] = f"{signature.box_format} boxes{frame}{rows}"
    for title, settings in (("Pixels", inputs), ("Outputs", outputs)):
        by_origin: dict[str, list[str]] = {}
        for name, words in settings.items():
            if known.origins.get(name, "unknown") != "unknown":
                by_origin.setdefault(known.origins[name], []).append(words)
        if by_origin:
            yield f"{title}: " + "; ".join(f"{', '.join(words)} ({origin})" for origin, words in by_origin.items())
    yield from (f"Unknown: {question}" for question in known.unknown())


def _numbers(values: Iterable[float]) -> str:
    return ",".join(f"{value:g}" for value in values)


def left_alone(sites: Iterable[LeftAlone]) -> Iterator[str]:
    return (f"Left alone: {site.node}, because {site.reason}" for site in sites)


def translated(translations: Iterable[Translation]) -> Iterator[str]:
    for entry in translations:
        raised = f", from opset {entry.file_opset} to {entry.opset}" if entry.file_opset != entry.opset else ""
        yield f"Translated: {entry.nodes} {entry.operator} nodes{raised}. Checks are against {entry.checked_against}."


def changes(rewrites: Sequence[str], overflowing: Sequence[str]) -> Iterator[str]:
    if rewrites:
        yield f"Slimmed: {'; '.join(rewrites)}"
    if overflowing:
        yield f"Kept in FP32, being too large for FP16: {', '.join(overflowing)}"


def quantization(chosen: Quantization | None) -> Iterator[str]:
    if chosen is None:
        return
    count, loss = len(chosen.layers), chosen.loss
    if count:
        yield (
            f"INT8: {count} of {count + len(chosen.kept_back)} convolutions, with {chosen.share_of_convolutions:.0%} "
            f"of their multiply-adds and {chosen.share_of_all:.0%} of the model's"
        )
        saved = chosen.estimated_microseconds_saved / 1000
        yield f"  By estimate, that saves {saved:.2g} ms on {chosen.estimated_for}"
    else:
        yield "INT8: no convolution both saves time and keeps the loss within its limit, so the model is FP16"
    yield f"  Calibrated on {chosen.calibration_images} images. On {loss.images} others it has {loss}"
    yield from (f"  {_sentence(doubt)}" for doubt in loss.doubts)
    for reason in dict.fromkeys(layer.reason for layer in chosen.kept_back):
        names = [layer.node for layer in chosen.kept_back if layer.reason == reason]
        more = f" and {len(names) - _NAMED_LAYERS} more" if len(names) > _NAMED_LAYERS else ""
        yield f"  Kept back, because {reason}: {', '.join(names[:_NAMED_LAYERS])}{more}"


def check(result: Check) -> Iterator[str]:
    subject = f"the {result.precision.upper()} {result.checked}"
    yield f"Check {result.verdict.upper()}: {subject} in {result.where}, against {result.against}, on {result.inputs}"
    outputs = ", ".join(result.outputs) or "nothing"
    yield f"  It saw {result.detections} detections of {result.classes} classes, and compared {outputs}"
    counts = [sum(getattr(step, name) for step in result.steps) for name in ("matched", "missing", "extra")]
    batches = ", ".join(str(step.batch) for step in result.steps)
    yield "  At batch {}: {} detections matched, {} missing, {} extra".format(batches, *counts)
    if result.passed:
        # One size of each error is shown, about where it begins to cost accuracy. `--json` has them all.
        for _, totals in groupby(result.totals, key=lambda count: count.measure):
            yield f"  {list(totals)[-3]}"
        yield from (f"  {_sentence(element)}" for element in result.elements)
    if result.loss and str(result.loss) not in result.failures:
        yield f"  {_sentence(result.loss)}"
        yield from (f"  Accepted: {error}" for error in result.loss.accepted)
    yield from (f"  Problem: {failure}" for failure in result.failures)
    yield from [result.diagnosis] if result.diagnosis else result.shortfalls


def _sentence(clause: object) -> str:
    text = str(clause)
    return text[0].upper() + text[1:]
