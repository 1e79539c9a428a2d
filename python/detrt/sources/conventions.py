"""Finding a model's conventions: what it stores, else its family's, and over both what the user says."""

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from detrt.conventions import SETTINGS, Conventions, Signature
from detrt.detection.signatures import FAMILIES, family_of
from detrt.errors import InputError
from detrt.options import ModelOptions

if TYPE_CHECKING:
    from detrt.graph.network import Network


def with_options(conventions: Conventions, options: ModelOptions) -> Conventions:
    preprocessing, signature = conventions.preprocessing, conventions.signature
    if options.outputs:
        signature = Signature(**{str(role): name for role, name in options.outputs.items()})  # type: ignore[arg-type]
    if options.box_format:
        if signature is None:
            raise InputError("--box-format needs --outputs")
        signature = replace(signature, box_format=options.box_format)
    chosen = [name for name in ("mean", "std", "scores", "class_names") if getattr(options, name)]
    return replace(
        conventions,
        preprocessing=replace(
            preprocessing, mean=options.mean or preprocessing.mean, std=options.std or preprocessing.std
        ),
        scores=options.scores or conventions.scores,
        class_names=options.class_names or conventions.class_names,
        signature=signature,
    ).with_origin("option", [*chosen, "signature"] if options.outputs or options.box_format else chosen)


def find_conventions(network: "Network", options: ModelOptions) -> Conventions:
    """Return the conventions of a network that was read from an ONNX file."""
    outputs = list(network.declared_outputs)
    if unknown := [name for name in (options.outputs or {}).values() if name not in outputs]:
        raise InputError(f"the model has no output {unknown[0]!r}; its outputs are {', '.join(outputs)}")
    family = family_of(outputs)
    default = (FAMILIES[family] if family else Conventions()).with_origin("family default")
    if stored := network.conventions:
        conventions = stored.with_origin("metadata", [name for name in SETTINGS if name not in stored.origins])
    elif family and (names := _ultralytics_class_names(network)):
        conventions = replace(default, class_names=names).with_origin("metadata", ["class_names"])
    else:
        conventions = default
    return with_options(conventions, options)


def _ultralytics_class_names(network: "Network") -> tuple[str, ...] | None:
    """ultralytics stores them as a Python literal."""
    try:
        names = ast.literal_eval(network.metadata.get("names", ""))
        return tuple(str(names[index]) for index in range(len(names)))
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError):
        return None
