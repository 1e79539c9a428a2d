"""Whether a configuration fits an engine, by the rules of Triton's TensorRT backend."""

from collections.abc import Iterator, Sequence
from typing import Any

from tritonclient.grpc import model_config_pb2 as schema

from detrt.deploy import triton
from detrt.engine.manifest import Manifest
from detrt.shapes import BatchRange
from detrt.tensors import TensorSpec


def stated_dims(entry: Any) -> list[int] | None:
    """Return the dimensions that an input or output has in the engine, or None if they are left to Triton."""
    return list(entry.reshape.shape) if entry.HasField("reshape") else list(entry.dims) or None


def max_batch(config: Any, manifest: Manifest) -> int:
    """Return the largest batch that Triton gathers under this configuration, or 0 if it gathers none.

    Without a `max_batch_size`, Triton takes the engine's, unless the tensors are written with their batch dimension.
    """
    omits_batch = [
        len(dims) == len(tensors[entry.name].shape) - 1
        for kind, tensors in triton.tensors_by_kind(manifest).items()
        for entry in getattr(config, kind)
        if entry.name in tensors and (dims := stated_dims(entry)) is not None
    ]
    if config.max_batch_size or not omits_batch:
        return config.max_batch_size or triton.batch_limit(manifest)
    return manifest.batch.max if any(omits_batch) else 0


def misfits(name: str, config: Any, manifest: Manifest) -> Iterator[str]:
    """Yield each reason why Triton would not load the engine, or would fail requests that the configuration allows."""
    if config.name not in ("", name):
        yield f"{triton.CONFIG} names the model {config.name!r}, and Triton requires its folder's name, {name!r}"
    if config.platform not in ("", triton.PLATFORM) or config.backend not in ("", triton.BACKEND):
        yield f"{triton.CONFIG} is for {config.backend or config.platform}, not for TensorRT"
        return
    if profiles := {profile for group in config.instance_group for profile in group.profile} - {"0"}:
        yield f"{triton.CONFIG} selects the optimization profile {min(profiles)}, and the engine has only profile 0"
    limit = max_batch(config, manifest)
    yield from _batch_misfits(config, manifest, limit)
    for kind, tensors in triton.tensors_by_kind(manifest).items():
        entries = getattr(config, kind)
        if entries and {entry.name for entry in entries} != set(tensors):  # Triton fills in only an empty list.
            listed = ", ".join(entry.name for entry in entries)
            yield f"the engine's {kind}s are {', '.join(tensors)}, and {triton.CONFIG} lists {listed}"
        for entry in entries:
            if (spec := tensors.get(entry.name)) and (reason := tensor_misfit(entry, spec, limit > 0)):
                yield f"the {kind} {entry.name} {reason} in {triton.CONFIG}"
    yield from _sample_misfits(config, manifest, limit)


def _batch_misfits(config: Any, manifest: Manifest, limit: int) -> Iterator[str]:
    low, high = manifest.batch.min, manifest.batch.max
    unbatched = [name for name, spec in (manifest.inputs | manifest.outputs).items() if not spec.free_batch]
    takes = f"the engine takes a batch of {low if low == high else f'{low} to {high}'}"
    if limit and (low > 1 or high < limit):
        yield f"{takes}, and {triton.CONFIG} allows 1 to {limit} (max_batch_size)"
    elif limit > 1 and unbatched:
        yield f"{triton.CONFIG} has Triton gather batches, and the engine's {unbatched[0]} has no batch dimension"
    for entry in config.input:
        if not limit and (spec := manifest.inputs.get(entry.name)) and fixes_other_batch(entry, spec, manifest.batch):
            yield f"{takes}, and the input {entry.name} has dims {stated_dims(entry)} in {triton.CONFIG}"
    if (preferred := max(config.dynamic_batching.preferred_batch_size, default=0)) > limit:
        yield f"{triton.CONFIG} has a preferred_batch_size of {preferred}, and the largest batch would be {limit}"


def tensor_misfit(entry: Any, spec: TensorSpec, batching: bool) -> str | None:
    """Say how an input or output of the configuration differs from the engine's."""
    return _difference(entry.data_type, stated_dims(entry), spec, batching)


def _difference(data_type: int, dims: Sequence[int] | None, spec: TensorSpec, batching: bool) -> str | None:
    if data_type not in (schema.TYPE_INVALID, actual_type := triton.data_type(spec)):
        names = {number: name for name, number in schema.DataType.items()}
        return f"is {names[actual_type]} in the engine and {names.get(data_type, data_type)}"
    if dims is None:
        return None
    actual = triton.dims(spec, batching)
    if len(dims) != len(actual) or any(a != b and -1 not in (a, b) for a, b in zip(dims, actual, strict=True)):
        return f"has dims {actual} in the engine and {list(dims)}"
    return None


def fixed_batch(entry: Any, spec: TensorSpec | None) -> int | None:
    """Return the batch size in the dimensions of an input or output, if they are written with one."""
    dims = stated_dims(entry)
    return dims[0] if dims and spec and len(dims) == len(spec.shape) and dims[0] != -1 else None


def fixes_other_batch(entry: Any, spec: TensorSpec, batch: BatchRange) -> bool:
    size = fixed_batch(entry, spec)
    return size is not None and spec.free_batch and not batch.min <= size <= batch.max


def _sample_misfits(config: Any, manifest: Manifest, limit: int) -> Iterator[str]:
    """Check the warm-up samples and the CUDA graphs, which Triton runs and captures as it loads a model."""
    reshaped, cuda = {entry.name for entry in config.input if entry.HasField("reshape")}, config.optimization.cuda
    samples = [
        ("model_warmup", sample.batch_size, {name: (t.data_type, t.dims) for name, t in sample.inputs.items()})
        for sample in config.model_warmup
        if sample.batch_size
    ] + [
        ("graph_spec", graph.batch_size, {name: (schema.TYPE_INVALID, t.dim) for name, t in graph.input.items()})
        for graph in cuda.graph_spec
        if cuda.graphs
    ]
    for field, batch, inputs in samples:
        where = f"a {field} of {triton.CONFIG}"
        if batch > (largest := max(limit, 1)):
            yield f"{where} has a batch of {batch}, and the largest batch would be {largest}"
        if inputs and set(inputs) != set(manifest.inputs):
            yield f"the engine's inputs are {', '.join(manifest.inputs)}, and {where} has {', '.join(sorted(inputs))}"
            continue
        for name, (data_type, dims) in sorted(inputs.items()):
            if reason := _difference(data_type, None if name in reshaped else dims, manifest.inputs[name], limit > 0):
                yield f"the input {name} {reason} in {where}"
