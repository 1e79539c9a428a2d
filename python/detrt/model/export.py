"""Exporting the detector, its head or its decoder to ONNX, and running it as the reference for a check."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from detrt.errors import InputError
from detrt.graph.network import Network
from detrt.model.checkpoint import IMAGES, MASK, OUTPUTS, Checkpoint
from detrt.model.detector import RTDETR
from detrt.options import Part

OPSET = 17
"""The first with LayerNormalization as one operator, which cannot overflow halfway."""
_TRACED_BATCH = 2
"""At 1, a trace cannot tell the batch from an axis that broadcasts."""


class _Detector(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> list[Tensor]:
        outputs = self.model(*inputs)
        return [outputs[name] for name in OUTPUTS]


class _Head(_Detector):
    def forward(self, *features: Tensor) -> list[Tensor]:
        return super().forward(features)


class _Decoder(nn.Module):
    """With a mask it is called as in training, and its results are `[B, layers, Q, ...]`."""

    def __init__(self, model: RTDETR, shapes: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.head, self.shapes = model.decoder, shapes

    def forward(self, tgt: Tensor, boxes_unact: Tensor, memory: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        self.head.decoder.training = mask is not None  # The stack alone: dropout stays off.
        boxes, logits = self.head.decode(tgt, boxes_unact, memory, self.shapes, mask)
        self.head.decoder.training = False
        return [x[0] if mask is None else x.transpose(0, 1) for x in (logits, boxes)]


@torch.no_grad()
def _part(checkpoint: Checkpoint, part: Part, denoising: int) -> tuple[nn.Module, dict[str, Tensor]]:
    """The module to trace, and its inputs."""
    model = checkpoint.model
    whole = {name: torch.ones(spec.at_batch(_TRACED_BATCH)) for name, spec in checkpoint.inputs.items()}
    if checkpoint.takes_mask:
        whole[MASK][-1, checkpoint.size[0] // 2 :] = 0  # transformers leaves out a mask that hides nothing.
    if part == "detector":
        return _Detector(model), whole
    if not isinstance(model, RTDETR):
        raise InputError(f"--part {part} is for RT-DETR and RT-DETRv2; other families are exported whole")
    features = model.encode(whole[IMAGES])
    if part == "head":
        return _Head(model.decoder), {f"features_{level}": feature for level, feature in enumerate(features)}
    memory, shapes = model.decoder.flatten_levels(features)
    queries = model.decoder.config.num_queries + denoising
    inputs = {
        "tgt": torch.zeros(_TRACED_BATCH, queries, memory.shape[-1]),
        "ref_points_unact": torch.zeros(_TRACED_BATCH, queries, 4),
        "memory": memory,
    }
    mask = {"attn_mask": torch.zeros(queries, queries, dtype=torch.bool)} if denoising else {}
    return _Decoder(model, shapes), inputs | mask


@contextmanager
def _constant_positions(module: nn.Module, inputs: Sequence[Tensor]) -> Iterator[None]:
    """Make a trace see a vision transformer's resized position embedding as a constant.

    It depends on the image's size alone, and the exporter has no operator for its antialiased resize.
    """
    owners: list[Any] = [part for part in module.modules() if hasattr(part, "interpolate_pos_encoding")]

    def remember(owner: Any) -> None:
        compute = owner.interpolate_pos_encoding
        results: list[Tensor] = []

        def first_result(*arguments: Any, **keywords: Any) -> Tensor:
            if not results:
                results.append(compute(*arguments, **keywords).detach().clone())
            return results[0]

        owner.interpolate_pos_encoding = first_result

    for owner in owners:
        remember(owner)
    try:
        if owners:
            module(*(tensor[:1] for tensor in inputs))
        yield
    finally:
        for owner in owners:
            del owner.interpolate_pos_encoding


def export_network(checkpoint: Checkpoint, part: Part = "detector", denoising: int = 0) -> Network:
    """The batch is dynamic, and the network carries the checkpoint's conventions."""
    if denoising and part != "decoder":
        raise InputError("--denoising needs --part decoder")
    module, inputs = _part(checkpoint, part, denoising)
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad(), _constant_positions(module.eval(), list(inputs.values())):
        # Sizes are fixed on purpose. The TorchScript exporter is deprecated, but several times faster.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(OUTPUTS),
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *OUTPUTS) if name != "attn_mask"},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_model_from_string(buffer.getvalue())
    layers = [len(module.head.decoder.layers)] if isinstance(module, _Decoder) and denoising else []
    leading: list[str | int] = ["batch", *layers, checkpoint.queries + denoising]
    for output, width in zip(model.graph.output, (checkpoint.conventions.class_count, 4), strict=True):
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [*leading, width]))
    network = Network.from_onnx(model)
    network.conventions = checkpoint.conventions
    return network
