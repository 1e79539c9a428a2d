"""The JSON file beside an engine: where it came from, how to feed it, and exactly what was checked."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, TypeAdapter

from detrt.conventions import Conventions
from detrt.detection.signatures import signature_by_names
from detrt.errors import InputError
from detrt.files import GIB, MIB, check_file, read_settings, tidy
from detrt.files.stored import describe_damage, stored_version
from detrt.graph.report import LeftAlone, Quantization, Refusal, SizeChange, Source
from detrt.input_shapes import check_shapes
from detrt.options import Numerics, Precision
from detrt.parity.results import Check
from detrt.shapes import MAX_BATCH, BatchRange
from detrt.system.tensorrt_install import Runtime
from detrt.tensors import TensorSpec

FORMAT = 2
MAX_ENGINE_BYTES = 4 * GIB
ASKED_FOR = "it was asked for"
"""This is the reason for a path that the user chose."""


@dataclass(frozen=True)
class AttentionPath:
    path: Literal["plugin", "portable"]
    reason: str
    plugin_library: Path | None
    """This must be loaded before the engine, unless it is embedded."""
    embedded: bool = False
    """The engine holds the library, and so runs host code when it is loaded."""


@dataclass(frozen=True)
class Int8Speed:
    """An INT8 engine's median GPU time in milliseconds, and that of the same graph in FP16, timed in turns."""

    batch: int
    int8: float | None
    fp16: float | None
    warnings: list[str]
    """These say why the times are unsteady, or why there are none."""


@dataclass(frozen=True)
class Manifest:
    format: int
    engine_sha256: str
    source: Source
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    batch: BatchRange
    end_to_end: bool
    """The engine takes pixels as they are, and itself scales them and decodes the boxes, as `description` says."""
    description: Conventions
    precision: Numerics
    float_precision: Precision
    """This is the precision of all that is not quantized."""
    accuracy: Numerics
    """This is the precision of the check's limits. It is FP16 for an FP32 engine of weights that had been rounded."""
    overflowing: list[str]
    """These tensors stay FP32 because they are too large for FP16."""
    attention: AttentionPath
    attention_nodes: int
    left_alone: list[LeftAlone]
    rewrites: list[str]
    runtime: Runtime
    versions: dict[str, str]
    check: Check
    """This is the engine's check, or the graph's if no GPU could run the engine."""
    graph_check: Check | None = None
    """This is the graph's check, if the engine has one of its own."""
    refusals: list[Refusal] = field(default_factory=list)
    """These say why each rewrite that found a place to apply did not."""
    quantization: Quantization | None = None
    own_graph_check: Check | None = None
    """This compares a quantized engine with the graph that it was built from, if a GPU could run it."""
    int8_speed: Int8Speed | None = None
    size_change: SizeChange | None = None

    def conventions(self) -> Conventions:
        """Return the `description`, with the signature and the count of classes that the outputs show."""
        signature, count = signature_by_names(self.outputs, self.description), self.description.class_count
        if count is None and signature and signature.logits:
            count = self.outputs[signature.logits].shape[-1]
        return replace(self.description, signature=signature, class_count=count)


_MANIFEST = TypeAdapter(Manifest)


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(MIB):
            digest.update(chunk)
    return digest.hexdigest()


def path_beside(engine: Path) -> Path:
    return engine.with_name(engine.name + ".json")


def kept_files(engine: Path) -> tuple[Path, Path]:
    """Name the swapped graph and the reference data, from which the engine can be built again."""
    return Path(f"{engine}.swapped.onnx"), Path(f"{engine}.reference.npz")


def save(manifest: Manifest, engine: Path) -> None:
    path_beside(engine).write_bytes(_MANIFEST.dump_json(manifest, indent=2) + b"\n")


def read(path: Path) -> Manifest:
    text = read_settings(path)
    try:
        fields = json.loads(text)
        return _validate(_from_format_1(fields) if stored_version(fields, FORMAT, path) == 1 else fields)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is not a manifest, or is damaged ({describe_damage(error)})") from error


def _validate(fields: dict[str, Any]) -> Manifest:
    """Raise a `ValueError` that names the field if one has the wrong type, or a value that no engine can have."""
    try:
        manifest = _MANIFEST.validate_python(fields)
    except InputError as error:  # A signature checks itself, in words about the options that make one.
        raise ValueError("description.signature has roles or columns that do not go together") from error
    batch = manifest.batch
    if not 1 <= batch.min <= batch.opt <= batch.max <= MAX_BATCH:
        raise ValueError(f"batch must hold 1 <= min <= opt <= max <= {MAX_BATCH}")
    for group, tensors in (("inputs", manifest.inputs), ("outputs", manifest.outputs)):
        if not tensors:
            raise ValueError(f"{group} is empty")
        for name, spec in tensors.items():
            if spec.dtype not in np.sctypeDict and spec.dtype != "bfloat16":
                raise ValueError(f"{group}.{name}.dtype cannot be {spec.dtype!r}")
    for name, spec in manifest.inputs.items():
        if not spec.shape or min(spec.at_batch(1)) < 1:
            raise ValueError(f"inputs.{name}.shape cannot be {list(spec.shape)}")
    try:
        check_shapes(manifest.inputs, {})
    except InputError as error:
        raise ValueError(f"inputs.{error}") from error
    return manifest


class _Format1Comparison(BaseModel):
    matched: int = 0
    missing: int = 0
    problems: list[str]


class _Format1Step(BaseModel):
    method: str
    comparison: _Format1Comparison


class _Format1Check(BaseModel):
    passed: bool
    steps: list[_Format1Step]


class _Format1(BaseModel):
    """The fields that the migration computes with. Those that it only copies are checked afterwards."""

    precision: Precision
    accuracy: Precision
    check: _Format1Check


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew no quantized models, and its check had another rule, whose record is kept whole."""
    _Format1.model_validate(fields)
    old = fields["check"]
    steps = [(step, step["comparison"]) for step in old["steps"] if step["method"] == "sets"]
    copied = ("passed", "checked", "where", "against", "inputs", "outputs", "diagnosis")
    check = {name: old[name] for name in copied if name in old} | {
        "verdict": "inconclusive" if old["passed"] else "failed",
        "precision": fields["accuracy"],
        "detections": max((found.get("matched", 0) + found.get("missing", 0) for _, found in steps), default=0),
        "classes": 0,
        "steps": [step | found for step, found in steps],
        "totals": [],
        "elements": [],
        "loss": None,
        "failures": [problem for step in old["steps"] for problem in step["comparison"]["problems"]],
        "shortfalls": ["detrt 0.1.0 made this check, with a looser rule. Check the engine again with detrt parity."],
        "format_1": old,
    }
    return fields | {"format": FORMAT, "float_precision": fields["precision"], "check": check}


def load(engine: Path) -> Manifest:
    """Read the manifest beside an engine, and make sure that it is this engine's."""
    path = path_beside(engine)
    tidy(engine.parent)
    check_file(engine, MAX_ENGINE_BYTES)
    if not path.exists():
        raise InputError(
            f"{engine} has no manifest beside it ({path.name}): it must be an engine that detrt built, or end in .onnx"
        )
    manifest = read(path)
    if sha256(engine) != manifest.engine_sha256:
        raise InputError(f"{engine} is not the engine that {path} describes: it is cut short or was replaced")
    return manifest
