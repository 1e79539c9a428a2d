"""Taking each convention of an ONNX file from the best source that has it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from detrt.conventions import SCALING, SCALINGS, SETTINGS, Conventions, Signature
from detrt.detection.signatures import FAMILIES, family_of, recognize
from detrt.errors import InputError
from detrt.graph.network import Network
from detrt.graph.nodes import is_float
from detrt.options import ModelOptions
from detrt.sources.conventions import described_signature, with_options
from detrt.sources.evidence import readings, structure
from detrt.sources.evidence.behaviour import Probe, measure_head, measure_signature, without_second_activation
from detrt.tensors import image_input

_OPENCV = {"resample": "bilinear", "antialias": False}
_FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "rfdetr": SCALINGS["imagenet"],
    "ultralytics": _OPENCV,
    "Paddle": _OPENCV | {"resample": "bicubic"},
    "mmdeploy": _OPENCV,
    "DeepStream-Yolo": _OPENCV,
}
"""Each family differs from RT-DETR in these ways. One with no scaling here has several, or one for each backbone."""
_LEAST_PATCH = 4


def find_conventions(network: Network, stated: Conventions, options: ModelOptions, images: Path | None) -> Conventions:
    """Complete what was `stated` with the options, the graph's behaviour on the `images` and the family's defaults.

    The network's sizes are fixed. What nothing decides is marked as unknown.
    """
    outputs = list(network.declared_outputs)
    if unknown := [name for name in (options.outputs or {}).values() if name not in outputs]:
        raise InputError(f"the model has no output {unknown[0]!r}; its outputs are {', '.join(outputs)}")
    conventions = with_options(stated, replace(options.without_outputs(), class_names=None))
    probe = Probe(network, conventions, images)
    if image_input(network.inputs):
        family, conventions = _read_outputs(conventions, probe, options)
        conventions = _with_family_defaults(conventions, family, network)
    elif options.describes_outputs:  # A part of a detector has no pixels, and made-up inputs show nothing about it.
        conventions = with_options(conventions, options, network.inputs)
    if options.class_names and conventions.class_count is None and (signature := _signature(conventions, outputs)):
        conventions = replace(conventions, class_count=probe.class_count(signature))
    return with_options(conventions, ModelOptions(class_names=options.class_names))


def _signature(conventions: Conventions, outputs: list[str]) -> Signature | None:
    return conventions.signature or FAMILIES.get(family_of(outputs) or "")


def _read_outputs(conventions: Conventions, probe: Probe, options: ModelOptions) -> tuple[str | None, Conventions]:
    """Return the family, and the conventions with the outputs' meaning. A file that states it all is not run."""
    network, is_stated = probe.network, _is_known(conventions, "scores") and not conventions.is_unknown("signature")
    family, known = family_of(network.declared_outputs), _signature(conventions, list(network.declared_outputs))
    has_all = known and (known.logits or (conventions.signature and (known.columns or not known.rows)))
    if is_stated and has_all and not options.describes_outputs and conventions.origins["scores"] != "option":
        return family, conventions

    family, signature = readings.find_roles(probe.outputs()) or (None, None)
    if conventions.signature or options.outputs:
        signature = described_signature(conventions.signature or signature, options, network.inputs)
    elif signature is None:
        if options.describes_outputs:
            described_signature(None, options, network.inputs)
        return None, conventions.with_origin("unknown", ["signature", *({"scores"} - conventions.origins.keys())])
    if not options.outputs:
        signature = without_second_activation(signature, probe)
    described = conventions.with_values("option" if options.outputs else "measurement", signature=signature)
    recognize(probe.outputs(), described)
    if conventions.signature and not conventions.is_unknown("signature") and not options.outputs and has_all:
        conventions = with_options(conventions, replace(options, class_names=None), network.inputs)
    else:
        conventions = measure_signature(conventions, probe, signature, options, family)
    signature = conventions.signature or signature
    conventions = measure_head(conventions, probe, signature)
    return family, replace(conventions, class_count=conventions.class_count or probe.class_count(signature))


def _is_known(conventions: Conventions, setting: str) -> bool:
    return conventions.origins.get(setting, "unknown") != "unknown"


def _with_family_defaults(conventions: Conventions, family: str | None, network: Network) -> Conventions:
    image = next(tensor for tensor in network.graph.inputs if tensor.name == image_input(network.inputs))
    defaults = dict(_FAMILY_DEFAULTS.get(family or "", {}))
    if not is_float(image):  # The graph scales the pixels itself.
        conventions = conventions.with_origin("measurement", (s for s in SCALING if not _is_known(conventions, s)))
    elif _has_rt_detrs_scaling(family, structure.first_convolutions(image)):
        defaults |= SCALINGS["0-1"]
    if "resample" in conventions.origins:
        defaults.pop("antialias", None)
    unstated = [name for name in SETTINGS if name not in conventions.origins]
    unknown = [name for name in SCALING if name not in defaults]
    # Boxes in pixels are YOLO's, which is padded on both sides.
    is_yolo = family == "ultralytics" and conventions.signature and conventions.signature.frame != (1, 1)
    if is_yolo or family in (None, "rows"):
        unknown.append("resize")
    defaults = {name: value for name, value in defaults.items() if name not in conventions.origins}
    conventions = conventions.with_values("family default", **defaults).with_origin("family default", unstated)
    return conventions.with_origin("unknown", (name for name in unknown if name in unstated))


def _has_rt_detrs_scaling(family: str | None, convolutions: set[tuple[int, int]] | None) -> bool:
    """RT-DETR and its descendants take pixels from 0 to 1 on their own backbones, and normalize for others.

    A vision transformer starts by cutting the image into patches. The original DETR, whose outputs have the names of
    RT-DETR's raw ones, starts with a larger kernel than RT-DETR's of 3.
    """
    if not convolutions:
        return False
    if family == "ultralytics":
        return True
    if family in ("upstream", "DeepStream-Yolo"):
        return not any(kernel == stride >= _LEAST_PATCH for kernel, stride in convolutions)
    return family == "detrt" and all(kernel == 3 for kernel, _ in convolutions)
