"""The JSON file beside an engine: where it came from, how to feed it, and exactly what was checked."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from detrt.conventions import Conventions
from detrt.detection.signatures import signature_by_names
from detrt.errors import InputError, first_line
from detrt.files import GIB, MIB, check_file, read_settings
from detrt.graph.report import LeftAlone, Quantization, Refusal, Source
from detrt.options import Numerics, Precision
from detrt.parity.results import Check
from detrt.shapes import BatchRange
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
    try:
        fields = json.loads(read_settings(path))
        if fields["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer detrt: upgrade to read it")
        return _MANIFEST.validate_python(_from_format_1(fields) if fields["format"] == 1 else fields)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a manifest, or is damaged ({first_line(error)})") from error


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew no quantized models, and its check had another rule, whose record is kept whole."""
    old = fields["check"]
    steps = [(step, step["comparison"]) for step in old["steps"] if step["method"] == "sets"]
    check = {
        name: old[name] for name in ("passed", "checked", "where", "against", "inputs", "outputs", "diagnosis")
    } | {
        "verdict": "inconclusive" if old["passed"] else "failed",
        "precision": fields["accuracy"],
        "detections": max((found["matched"] + found["missing"] for _, found in steps), default=0),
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
    check_file(engine, MAX_ENGINE_BYTES)
    if not path.exists():
        raise InputError(
            f"{engine} has no manifest beside it ({path.name}): it must be an engine that detrt built, or end in .onnx"
        )
    manifest = read(path)
    if sha256(engine) != manifest.engine_sha256:
        raise InputError(f"{engine} is not the engine that {path} describes: it is cut short or was replaced")
    return manifest
