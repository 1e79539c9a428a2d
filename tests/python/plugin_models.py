"""A tiny detector that PyTorch exports with NVIDIA's or mmcv's attention node, as TAO and mmdeploy export theirs."""

import itertools
import warnings

import torch
from torch import nn

NVIDIA = "nvidia::MultiscaleDeformableAttnPlugin_TRT"
MMCV = "mmdeploy::MMCVMultiScaleDeformableAttention"
HEADS, CHANNELS, LEVELS, POINTS, QUERIES = 2, 4, 2, 3, 20
WIDTH = HEADS * CHANNELS


def attend_by_corners(value, shapes, starts, locations, weights):
    """Add up the four pixels around each point, with no grid sampling. The result is `[B, Q, H, D]`."""
    images, heads = torch.arange(len(value))[:, None, None, None], torch.arange(value.shape[2])[:, None]
    total = 0
    for level, ((height, width), start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        x, y = (locations[:, :, :, level] * torch.tensor([width, height]) - 0.5).unbind(-1)
        for column, row in itertools.product((x.floor(), x.floor() + 1), (y.floor(), y.floor() + 1)):
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            share = (1 - (x - column).abs()) * (1 - (y - row).abs()) * inside * weights[:, :, :, level]
            tokens = ((start + row * width + column) * inside).long()
            total = total + (value[images, tokens, heads] * share[..., None]).sum(3)
    return total.to(value.dtype)


class _Plugin(torch.autograd.Function):
    @staticmethod
    def forward(_context, operator, *inputs):
        # The exporter needs only the result's shape, and cannot trace the loops.
        empty = torch.zeros(len(inputs[0]), QUERIES, HEADS, CHANNELS, dtype=inputs[0].dtype)
        result = empty if torch.onnx.is_in_onnx_export() else attend_by_corners(*inputs)
        return result.flatten(2) if operator == MMCV else result

    @staticmethod
    def symbolic(graph, operator, value, *others):
        if operator == MMCV:
            return graph.op(operator, value, *others, im2col_step_i=64)
        return graph.op(operator, value, *others).setType(value.type())  # TAO declares this shape, which is wrong.


class Detector(nn.Module):
    """Its two layers take their levels from the shapes of the feature maps."""

    def __init__(self, operator, integers=torch.int64):
        super().__init__()
        torch.manual_seed(0)
        self.operator, self.integers = operator, integers
        self.stages = nn.ModuleList([nn.Conv2d(3, WIDTH, 8, 8), nn.Conv2d(WIDTH, WIDTH, 2, 2)])
        self.queries = nn.Parameter(torch.randn(1, QUERIES, WIDTH))
        sizes = {"value": WIDTH, "offsets": HEADS * LEVELS * POINTS * 2, "logits": HEADS * LEVELS * POINTS}
        sizes |= {"reference": 4, "output": WIDTH}
        self.layers = nn.ModuleList(
            nn.ModuleDict({name: nn.Linear(WIDTH, size) for name, size in sizes.items()}) for _ in range(2)
        )
        self.classes, self.boxes = nn.Linear(WIDTH, 3), nn.Linear(WIDTH, 4)
        for layer in self.layers:
            nn.init.normal_(layer["output"].weight, std=3)

    def forward(self, images):
        maps = list(itertools.accumulate(self.stages, lambda features, stage: stage(features), initial=images))[1:]
        shapes = torch.stack([torch._shape_as_tensor(features)[2:] for features in maps])
        starts = torch.cat([shapes.new_zeros(1), shapes.prod(1).cumsum(0)[:-1]])
        tokens = torch.cat([features.flatten(2) for features in maps], 2).transpose(1, 2)
        queries, batch = self.queries + tokens.mean(1, keepdim=True), images.shape[0]
        points = (batch, QUERIES, HEADS, LEVELS, POINTS)
        for layer in self.layers:
            value = layer["value"](tokens).view(batch, -1, HEADS, CHANNELS)
            weights = layer["logits"](queries).view(*points[:3], -1).softmax(-1).view(points)
            reference = layer["reference"](queries).sigmoid()[:, :, None, None, None]
            locations = reference[..., :2] + layer["offsets"](queries).view(*points, 2) * 0.75 * reference[..., 2:]
            levels = shapes.to(self.integers), starts.to(self.integers)
            result = _Plugin.apply(self.operator, value, *levels, locations, weights)
            queries = queries + layer["output"](result if self.operator == MMCV else result.view(batch, -1, WIDTH))
        return self.classes(queries), self.boxes(queries).sigmoid()


def export(model, path, opset=17, free=(0,), batch=1):
    """The image is 48 by 64, and its dimensions in `free` are dynamic."""
    images = torch.rand(batch, 3, 48, 64, dtype=model.queries.dtype)
    axes = {"images": {axis: f"size{axis}" for axis in free}}
    axes |= {name: {0: "size0"} for name in ("pred_logits", "pred_boxes") if 0 in free}
    names = {"input_names": ["images"], "output_names": ["pred_logits", "pred_boxes"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (images,),
            path,
            opset_version=opset,
            dynamo=False,
            dynamic_axes=axes,
            autograd_inlining=False,
            **names,
        )
    return path
