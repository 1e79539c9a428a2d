"""Applying the user's options to a model's conventions. Running an engine needs this, so it imports no ONNX library."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from detrt.conventions import SCALING, SCALINGS, BoxFormat, Conventions, Signature
from detrt.detection.class_names import fit_class_names
from detrt.errors import InputError
from detrt.graph.report import Quantization
from detrt.options import ModelOptions
from detrt.tensors import TensorSpec, require_image

_SAME_NAMES = ("channels", "resize", "resample", "antialias", "bits", "scores", "background")
_LARGEST_STATISTIC = 2.0
"""A larger mean or deviation is one of pixels up to 255, as MMDetection's configurations give them."""


def with_options(
    conventions: Conventions, options: ModelOptions, inputs: Mapping[str, TensorSpec] | None = None
) -> Conventions:
    """The model's `inputs` give the size of `--box-frame input`."""
    if conventions.frames:
        refuse_built_in("a graph that takes frames", options, ["class_names", "bits"])
    values = {name: value for name in _SAME_NAMES if (value := getattr(options, name)) is not None}
    values |= _scaling(conventions, options) | ({"sizes": options.size_order} if options.size_order else {})
    if options.resize or options.size:  # Both replace the sizes in a configuration.
        values |= {"limit": None, "edges": None}
    if options.describes_outputs:
        values["signature"] = described_signature(conventions.signature, options, inputs or {})
    conventions = conventions.with_values("option", **values)
    if options.antialias is not None:
        conventions = conventions.with_origin("option", ["antialias"])
    if options.class_names:
        return conventions.with_values("option", class_names=fit_class_names(options.class_names, conventions))
    return conventions


def refuse_built_in(subject: object, options: ModelOptions, changeable: Collection[str]) -> None:
    """Refuse the options that are given and are not `changeable`."""
    if fixed := [name for name, value in vars(options).items() if value is not None and name not in changeable]:
        option = fixed[0].replace("_", "-")
        raise InputError(f"{subject} has its settings built in: to change --{option}, build it again")


def require_calibrated_scaling(path: Path, chosen: Quantization | None, stored: Conventions, used: Conventions) -> None:
    """INT8's ranges were measured on pixels of one scaling, and would clip or blur those of any other."""
    if chosen and chosen.layers and any(stored.value_of(name) != used.value_of(name) for name in SCALING):
        raise InputError(
            f"{path} was calibrated for INT8 with another scaling of the pixels: quantize the original with this one"
        )


def _scaling(conventions: Conventions, options: ModelOptions) -> dict[str, Any]:
    given = {name: value for name, value in (("mean", options.mean), ("std", options.std)) if value}
    for name, values in given.items():
        if max(values) > _LARGEST_STATISTIC:
            raise InputError(f"--{name} is for pixels from 0 to 1, and has {max(values):g}: divide its numbers by 255")
    if options.scaling:
        if given:
            raise InputError("--scaling sets the mean and the deviation, so it cannot be used with --mean or --std")
        return SCALINGS[options.scaling]
    if len(given) == 1 and conventions.preprocessing.scale != SCALINGS["0-1"]["scale"]:
        raise InputError("this model's pixels do not run from 0 to 1, so give both --mean and --std")
    return SCALINGS["0-1"] | given if len(given) == 2 else given


def described_signature(known: Signature | None, options: ModelOptions, inputs: Mapping[str, TensorSpec]) -> Signature:
    """Return the signature with what the options say about it. They need not say all."""
    roles: dict[str, Any] = {str(role): name for role, name in (options.outputs or {}).items()}
    signature = Signature(**roles) if roles and (known is None or known.roles() != roles) else known
    if signature is None:
        raise InputError("--columns, --box-format and --box-frame need --outputs")
    layout, _, in_pixels = (options.box_format or signature.box_format).partition("-")
    frame, in_image = signature.frame, bool(in_pixels) or signature.in_image_pixels
    if options.box_frame:
        in_image = options.box_frame == "image"
        size = require_image(inputs, "--box-frame")[1].size if options.box_frame == "input" else options.box_frame
        frame = (1.0, 1.0) if isinstance(size, str) else (size[1] or 1, size[0] or 1)
    box_format = cast(BoxFormat, layout + "-pixels" * in_image)
    return replace(signature, box_format=box_format, frame=frame, columns=options.columns or signature.columns)
