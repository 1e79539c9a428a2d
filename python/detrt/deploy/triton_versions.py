"""The versions in a model's folder, and whether one server and the same clients can use a new one beside them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detrt.conventions import SCALING, SCALINGS
from detrt.deploy import triton, triton_fit
from detrt.detection.class_names import is_placeholder
from detrt.detection.signatures import signature_by_names
from detrt.engine import loading, manifest
from detrt.engine.manifest import Manifest
from detrt.errors import InputError
from detrt.shapes import format_shape
from detrt.tensors import input_roles

_SLIGHT_SETTINGS = ("resample", "antialias", "edges")
"""A client that keeps another version's value of one of these still gets nearly the same detections."""


@dataclass(frozen=True)
class Version:
    """An engine in a version's folder. A folder has several if the configuration names one for each kind of GPU."""

    number: int
    plan: Path
    manifest: Manifest | None
    """This is None if the engine has no manifest, or one that is damaged or describes another engine."""

    @property
    def needs_library(self) -> bool:
        attention = self.manifest.attention if self.manifest else None
        return attention is not None and attention.path == "plugin" and not attention.embedded


def version_folders(folder: Path) -> dict[int, Path]:
    """Return the folders that Triton takes for versions. It ignores a number with a leading zero."""
    paths = folder.iterdir() if folder.is_dir() else ()
    return dict(sorted((int(p.name), p) for p in paths if re.fullmatch("0|[1-9][0-9]*", p.name) and p.is_dir()))


def find_versions(folder: Path, config: Any) -> list[Version]:
    names, versions = list(dict.fromkeys(triton.plan_names(config).values())), []
    for number, path in version_folders(folder).items():
        if any(path.iterdir()):
            plans = [path / name for name in names if (path / name).exists()] or [path / names[0]]
            versions += [Version(number, plan, _manifest_of(plan)) for plan in plans]
    return versions


def _manifest_of(plan: Path) -> Manifest | None:
    try:
        return manifest.load(plan)
    except InputError:
        return None


def served(config: Any, numbers: Collection[int]) -> list[int]:
    """Return the versions that Triton loads under the configuration's policy, which by default is the latest alone."""
    policy = config.version_policy
    if policy.HasField("specific"):
        return sorted(set(numbers) & set(policy.specific.versions))
    count = policy.latest.num_versions if policy.HasField("latest") else len(numbers)
    return sorted(sorted(numbers, reverse=True)[: count if config.HasField("version_policy") else 1])


@dataclass(frozen=True)
class Difference:
    text: str
    is_misfit: bool
    """A misfit stops the server or misleads clients. Any other difference merits only a warning."""


def differences(new: Manifest, other: Manifest, label: str, config: Any) -> Iterator[Difference]:
    """Compare an engine with another version of the model, which the messages call `label`."""
    has_own_file = triton.plan_name(config, new) != triton.plan_name(config, other)
    same_gpu = replace(other.runtime, gpu=new.runtime.gpu)
    if loading.mismatch(new.runtime, same_gpu if has_own_file else other.runtime):
        text = f"the engine was built with {new.runtime} and {label} with {other.runtime}: no server loads both"
        yield Difference(text, True)
    yield from client_differences(new, other, label, config)


def client_differences(new: Manifest, other: Manifest, label: str, config: Any) -> Iterator[Difference]:
    """Yield the differences that a client of the other engine would notice."""
    yield from _tensor_differences(new, other, label, config)
    # A configuration that limits the batch decides what clients may send. Otherwise each engine's own range does.
    is_limited = config.max_batch_size or any(triton_fit.fixed_batch(e, new.inputs.get(e.name)) for e in config.input)
    if not is_limited and (new.batch.min > other.batch.min or new.batch.max < other.batch.max):
        ranges = [f"{batch.min} to {batch.max}" for batch in (new.batch, other.batch)]
        yield Difference(f"the engine takes batches of {ranges[0]}, and {label} takes {ranges[1]}", True)
    yield from _convention_differences(new, other, label)
    yield from _class_differences(new, other, label)


def _tensor_differences(new: Manifest, other: Manifest, label: str, config: Any) -> Iterator[Difference]:
    for kind, tensors in triton.tensors_by_kind(new).items():
        others = triton.tensors_by_kind(other)[kind]
        if set(tensors) != set(others):
            text = f"the engine's {kind}s are {', '.join(tensors)}, and {label} has {', '.join(others)}"
            yield Difference(text, True)
            continue
        # A user who writes -1 in the configuration has allowed the versions to differ in that dimension.
        open_sized = {entry.name for entry in getattr(config, kind) if -1 in (triton_fit.stated_dims(entry) or ())}
        for name, spec in tensors.items():
            if (spec.dtype, spec.shape[1:]) != (others[name].dtype, others[name].shape[1:]):
                ours, theirs = (f"{tensor.dtype} {format_shape(tensor.shape)}" for tensor in (spec, others[name]))
                is_misfit = spec.dtype != others[name].dtype or name not in open_sized
                yield Difference(f"the {kind} {name} is {ours} in the engine and {theirs} in {label}", is_misfit)


def _client_settings(stored: Manifest) -> dict[str, Any]:
    """Return the conventions that a client applies itself. An end-to-end engine scales pixels and scores inside."""
    conventions, signature = stored.description, signature_by_names(stored.outputs, stored.description)
    names = ["resize", "limit", "channels", *_SLIGHT_SETTINGS]
    names += ["sizes"] if "sizes" in input_roles(stored.inputs).values() else []
    names += ["scores"] if signature and signature.logits else []
    settings = {name: conventions.value_of(name) for name in names}
    settings |= SCALINGS["0-255"] if stored.end_to_end else {name: conventions.value_of(name) for name in SCALING}
    if signature:
        settings |= {"outputs": signature.roles(), "box format": signature.box_format, "box frame": signature.frame}
        settings |= {"columns": signature.columns} if signature.columns else {}
        settings |= {} if stored.end_to_end else {"background": conventions.background_class}
    return settings


def _convention_differences(new: Manifest, other: Manifest, label: str) -> Iterator[Difference]:
    ours, theirs = _client_settings(new), _client_settings(other)
    scales_alike = np.allclose(_black_and_white(ours), _black_and_white(theirs), rtol=1e-3, atol=1e-3)
    for name in ours:
        if name not in theirs or ours[name] == theirs[name] or (name in SCALING and scales_alike):
            continue
        setting = "signature" if name in ("outputs", "box format", "box frame", "columns") else name
        is_guess = new.description.is_unknown(setting) or other.description.is_unknown(setting)
        text = f"clients need {name} {ours[name]} for the engine and {theirs[name]} for {label}"
        text += ", though one of these is only a guess" if is_guess else ""
        yield Difference(text, not is_guess and name not in _SLIGHT_SETTINGS)


def _black_and_white(settings: dict[str, Any]) -> Any:
    """Return what the darkest and the brightest pixel become, since one scaling can be written in several ways."""
    return (np.array([[0], [255]]) * settings["scale"] - settings["mean"]) / settings["std"]


def _class_differences(new: Manifest, other: Manifest, label: str) -> Iterator[Difference]:
    ours, theirs = new.description.class_names or (), other.description.class_names or ()
    for index, (name, other_name) in enumerate(zip(ours, theirs, strict=False)):
        if name.casefold() != other_name.casefold() and not (is_placeholder(name) or is_placeholder(other_name)):
            yield Difference(f"class {index} is {name!r} in the engine and {other_name!r} in {label}", True)
            return
    counts = [sum(not is_placeholder(name) for name in names) for names in (ours, theirs)]
    if counts[0] != counts[1]:
        yield Difference(f"the engine names {counts[0]} classes, and {label} names {counts[1]}", False)
