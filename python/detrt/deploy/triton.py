"""An engine as a model of Triton Inference Server: its files' names, a new configuration, and the server's command."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import model_config_pb2 as schema
from tritonclient.utils import np_to_triton_dtype

from detrt.engine.manifest import Manifest
from detrt.errors import InputError
from detrt.tensors import TensorSpec

CONFIG, LIBRARY = "config.pbtxt", "libdetrt_plugin.so"
PLATFORM, BACKEND = "tensorrt_plan", "tensorrt"
QUEUE_DELAY = 100

_PLAN = "model.plan"


def tensors_by_kind(manifest: Manifest) -> dict[str, Mapping[str, TensorSpec]]:
    """Return an engine's tensors under the names of the configuration's two lists."""
    return {"input": manifest.inputs, "output": manifest.outputs}


def batch_limit(manifest: Manifest) -> int:
    """Return the largest batch that Triton can gather for an engine, or 0 if it can gather none."""
    every = (*manifest.inputs.values(), *manifest.outputs.values())
    # Triton's batches start at 1, and every tensor must have a row for each image.
    can_batch = manifest.batch.min == 1 and all(spec.free_batch and spec.shape[1:] for spec in every)
    return manifest.batch.max if can_batch else 0


def data_type(spec: TensorSpec) -> int:
    return schema.DataType.Value(f"TYPE_{np_to_triton_dtype(np.dtype(spec.dtype))}")


def dims(spec: TensorSpec, batching: bool) -> list[int]:
    return [size or -1 for size in spec.shape[batching:]]


def add_tensor(entries: Any, name: str, spec: TensorSpec, batching: bool) -> None:
    entries.add(name=name, data_type=data_type(spec), dims=dims(spec, batching))


def new_config(name: str, manifest: Manifest, others: Sequence[Manifest] = ()) -> Any:
    """Return an engine's configuration in Triton's own schema, with batches that the other versions take too."""
    limit = min(map(batch_limit, [manifest, *others]))
    config = schema.ModelConfig(
        name=name, platform=PLATFORM, max_batch_size=limit, instance_group=[{"kind": "KIND_GPU", "count": 1}]
    )
    for kind, tensors in tensors_by_kind(manifest).items():
        for tensor, spec in tensors.items():
            add_tensor(getattr(config, kind), tensor, spec, limit > 0)
    if limit:
        config.dynamic_batching.max_queue_delay_microseconds = QUEUE_DELAY
    return config


def plan_names(config: Any) -> dict[str, str]:
    """Return the files that Triton looks for in a version's folder, by compute capability. The default's key is ""."""
    names = {"": config.default_model_filename or _PLAN, **config.cc_model_filenames}
    for name in names.values():
        if name in ("", ".", "..") or "/" in name or not name.isprintable():
            raise InputError(f"{CONFIG} calls the engine {name!r}, and detrt needs a plain file name there")
    return names


def plan_name(config: Any, manifest: Manifest) -> str:
    """Return the name under which Triton looks for an engine on the GPU that it was built for."""
    names, gpu = plan_names(config), manifest.runtime.gpu
    return names.get(f"{gpu.architecture // 10}.{gpu.architecture % 10}" if gpu else "", names[""])


def start_command(repository: Path, plugin: Path | None, host_code: bool) -> str:
    words = ["tritonserver", f"--model-repository={repository.resolve()}"]
    words += [f"--backend-config=tensorrt,plugins={plugin.resolve()}"] if plugin else []
    words += ["--backend-config=tensorrt,version-compatible=true"] if host_code else []
    return shlex.join(words)
