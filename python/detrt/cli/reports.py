"""The parts of a result that several commands put into words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from detrt.cli.blocks import Block, Command, Detail, Field
from detrt.conventions import SCALINGS, Conventions

if TYPE_CHECKING:
    from detrt.graph.report import LeftAlone, Quantization, SizeChange, Translation

NOTHING_SWAPPED = "No attention was swapped, so the model needs no plugin."
_NAMED_LAYERS = 6
"""`--json` names all the layers that were kept back."""


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def sentence(clause: object) -> str:
    text = str(clause)
    return text[0].upper() + text[1:]


def next_step(purpose: str, command: str) -> Iterator[Block]:
    yield from ("", Field("Next", f"{purpose}:"), Command(command))


def warnings(texts: Iterable[str]) -> Iterator[Block]:
    return (Field("Warning", text) for text in texts)


def assumed(settings: Iterable[str]) -> Iterator[Block]:
    return (Field("Assumed", setting) for setting in settings)


def conventions(known: Conventions) -> Iterator[Block]:
    """Say how images go in and how outputs are read, with the source of each convention.

    What the model stated, the user gave or detrt measured is a detail. A default is not, since it may be wrong.
    """
    pixels, signature = known.of_model().preprocessing, known.signature
    if known.frames:
        yield Field("Frames", f"{known.frames}, as uint8 with the channels last. The graph resizes and scales them.")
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
        if title == "Outputs" and known.in_graph:  # The graph's own post-processing sets them, so nothing was assumed.
            yield Detail(Field(title, ", ".join(settings.values())))
            continue
        by_origin: dict[str, list[str]] = {}
        for name, words in settings.items():
            if known.origins.get(name, "unknown") != "unknown":
                by_origin.setdefault(known.origins[name], []).append(words)
        if by_origin:
            field = Field(title, "; ".join(f"{', '.join(words)} ({origin})" for origin, words in by_origin.items()))
            yield field if any("default" in origin for origin in by_origin) else Detail(field)
    yield from (Field("Unknown", question) for question in known.unknown())


def _numbers(values: Iterable[float]) -> str:
    return ",".join(f"{value:g}" for value in values)


def left_alone(sites: Iterable[LeftAlone]) -> Iterator[Block]:
    return (Field("Note", f"Left alone: {site.node}, because {site.reason}") for site in sites)


def translated(translations: Iterable[Translation]) -> Iterator[Block]:
    for entry in translations:
        raised = f", from opset {entry.file_opset} to {entry.opset}" if entry.file_opset != entry.opset else ""
        nodes = f"{entry.nodes} {entry.operator} nodes{raised}"
        yield Field("Note", f"Translated {nodes}. Checks are against {entry.checked_against}.")


def gains(layers: int, form: str, change: SizeChange | None) -> Iterator[Block]:
    """Give what was counted before and after, also where it grew. The `form` says how the swapped `layers` run."""
    yield Field("Gained", f"{plural(layers, 'attention layer')} swapped, {form}" if layers else NOTHING_SWAPPED)
    if change is None:
        return
    before, after = change.before, change.after
    costs = []
    for name, old, new, words in (
        ("weights", before.weight_bytes, after.weight_bytes, _megabytes),
        ("multiply-adds", before.multiply_adds, after.multiply_adds, _large_number),
    ):
        if not (old and new) or words(old) == words(new):
            continue
        if new < old:
            yield Field("", f"{name} down from {words(old)} to {words(new)}")
        else:
            costs.append(f"{name} up from {words(old)} to {words(new)}")
    yield from (Field("" if number else "Cost", cost) for number, cost in enumerate(costs))


def _megabytes(count: int) -> str:
    return f"{count / 1e6:.{1 if count >= 1e6 else 3}f} MB"


def _large_number(count: int) -> str:
    return f"{count / 1e9:.1f} G" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f} M"


def changes(rewrites: Sequence[str], overflowing: Sequence[str]) -> Iterator[Block]:
    yield from (Detail(Field("" if number else "Slimmed", rewrite)) for number, rewrite in enumerate(rewrites))
    if overflowing:
        yield Detail(Field("FP32", f"being too large for FP16: {', '.join(overflowing)}"))


def quantization(chosen: Quantization | None, said: Sequence[str] = ()) -> Iterator[Block]:
    """The doubts that the report has `said` elsewhere are not repeated."""
    if chosen is None:
        return
    count, loss = len(chosen.layers), chosen.loss
    if count:
        shares = f"{chosen.share_of_convolutions:.0%} of their multiply-adds and {chosen.share_of_all:.0%}"
        yield Field("INT8", f"{count} of {count + len(chosen.kept_back)} convolutions, with {shares} of the model's")
        saved = chosen.estimated_microseconds_saved / 1000
        yield Detail(Field("", f"By estimate, that saves {saved:.2g} ms on {chosen.estimated_for}"))
    else:
        yield Field("INT8", "no convolution both saves time and keeps the loss within its limit, so the model is FP16")
    yield Field("", f"Calibrated on {chosen.calibration_images} images. On {loss.images} others it has {loss}")
    yield from (Field("", sentence(doubt)) for doubt in loss.doubts if doubt not in said)
    for reason in dict.fromkeys(layer.reason for layer in chosen.kept_back):
        names = [layer.node for layer in chosen.kept_back if layer.reason == reason]
        more = f" and {len(names) - _NAMED_LAYERS} more" if len(names) > _NAMED_LAYERS else ""
        yield Detail(Field("", f"Kept back, because {reason}: {', '.join(names[:_NAMED_LAYERS])}{more}"))
