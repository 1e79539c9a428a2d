"""The changes that detrt makes to a configuration: the user's options, and following a replaced engine."""

from copy import deepcopy
from typing import Any

from tritonclient.grpc import model_config_pb2 as schema

from detrt.deploy import triton, triton_fit
from detrt.deploy.triton_text import ConfigText, as_text
from detrt.engine.manifest import Manifest
from detrt.errors import InputError
from detrt.options import TritonOptions


def with_options(config: Any, manifest: Manifest, options: TritonOptions) -> Any:
    """Return a copy with the options that the user gave. One that cannot take effect is refused."""
    config = deepcopy(config)
    if options.instances is not None:
        groups = config.instance_group
        gpus = [gpu for group in groups for gpu in group.gpus]
        if len(groups) > 1 and not (all(group.gpus for group in groups) and len(set(gpus)) == len(gpus)):
            raise InputError(
                f"--instances cannot be applied: {triton.CONFIG} has {len(groups)} instance groups that share a GPU. "
                "Set their counts there."
            )
        for group in groups or [groups.add(kind=schema.ModelInstanceGroup.KIND_GPU)]:
            group.count = options.instances
    if options.queue_delay is not None:
        if (scheduler := config.WhichOneof("scheduling_choice")) not in (None, "dynamic_batching"):
            raise InputError(f"--queue-delay is for dynamic batching, and {triton.CONFIG} has {scheduler}")
        if triton_fit.max_batch(config, manifest):  # Without batches, no request ever waits.
            config.dynamic_batching.max_queue_delay_microseconds = options.queue_delay
    return config


def regenerated(name: str, existing: ConfigText, old: Manifest, new: Manifest) -> Any | None:
    """Return a new engine's configuration, if the existing one is just what detrt writes for the old engine.

    The count of instances and the queue delay may have any values, and are carried over.
    """
    before, after = triton.new_config(name, old), triton.new_config(name, new)
    delay = existing.config.dynamic_batching.max_queue_delay_microseconds
    for config in (before, after):
        for group in existing.config.instance_group[:1]:
            config.instance_group[0].count = group.count
        if existing.config.HasField("dynamic_batching") and (config.max_batch_size or delay != triton.QUEUE_DELAY):
            config.dynamic_batching.max_queue_delay_microseconds = delay
    return after if existing.text == as_text(before) else None


def refitted(config: Any, manifest: Manifest) -> Any:
    """Return a copy in which the batch size, inputs and outputs that do not fit an engine are that engine's."""
    limit = min(triton_fit.max_batch(config, manifest), triton.batch_limit(manifest))
    config = deepcopy(config)
    config.max_batch_size = limit
    for kind, tensors in triton.tensors_by_kind(manifest).items():
        if not (entries := getattr(config, kind)):
            continue
        for index in reversed(range(len(entries))):
            if entries[index].name not in tensors:
                del entries[index]
        for entry in entries:
            spec = tensors[entry.name]
            if entry.data_type:
                entry.data_type = triton.data_type(spec)
            has_other_batch = not limit and triton_fit.fixes_other_batch(entry, spec, manifest.batch)
            if has_other_batch or triton_fit.tensor_misfit(entry, spec, limit > 0):
                entry.dims[:] = triton.dims(spec, limit > 0)
                entry.ClearField("reshape")
        for name, spec in tensors.items():
            if all(entry.name != name for entry in entries):
                triton.add_tensor(entries, name, spec, limit > 0)
    return config
