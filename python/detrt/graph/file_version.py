"""The version of a swapped ONNX file, which is stored as the opset of detrt's domain.

The nodes are the same in both versions. Version 2 has metadata that a reader of version 1 would skip, and so feed or
read the model wrongly. A file gets the lowest version that says all about it, so that more releases can open it.
"""

from dataclasses import replace

import onnx

from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.graph.operators import DOMAIN, DOMAIN_VERSION

NEWEST = 2


def mark_version(model: onnx.ModelProto, conventions: Conventions | None, *, is_quantized: bool) -> None:
    """A file of version 1 lists the domain only if it has detrt's nodes."""
    version = NEWEST if is_quantized or (conventions and not _fits_version_1(conventions)) else DOMAIN_VERSION
    opsets = [entry for entry in model.opset_import if entry.domain != DOMAIN]
    if version > DOMAIN_VERSION or any(node.domain == DOMAIN for node in model.graph.node):
        opsets.append(onnx.helper.make_opsetid(DOMAIN, version))
    del model.opset_import[:]
    model.opset_import.extend(opsets)


def _fits_version_1(conventions: Conventions) -> bool:
    """Tell whether the conventions are the same when only the fields of version 1 are read."""
    pixels, signature = conventions.preprocessing, conventions.signature
    if signature:
        has_new_roles = signature.counts or (signature.rows and signature.labels)
        if has_new_roles or signature.box_format not in ("cxcywh", "xyxy", "xyxy-pixels"):
            return False
        signature = Signature(**signature.roles(), box_format=signature.box_format)  # type: ignore[arg-type]
    read = Conventions(
        Preprocessing(pixels.resize, pixels.resample, pixels.scale, pixels.mean, pixels.std),
        conventions.scores,
        conventions.class_names,
        signature,
    )
    has_same_background = read.background_class == conventions.background_class
    return has_same_background and read == replace(conventions, background=None)
