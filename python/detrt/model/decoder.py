"""RT-DETR's decoder, under upstream's module and parameter names."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import get_activation

from detrt.model.attention import MSDeformableAttention, SpatialShapes
from detrt.options import Sampling


def inverse_sigmoid(x: Tensor, eps: float = 1e-5) -> Tensor:
    """Finite at 0 and 1."""
    return torch.log(x.clamp(eps, 1) / (1 - x).clamp(eps, 1))


class MLP(nn.Module):
    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int) -> None:
        super().__init__()
        sizes = [input_dim, *[hidden_dim] * (num_layers - 1), output_dim]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu()
        return last(x)


class TransformerDecoderLayer(nn.Module):
    """Self-attention, deformable cross-attention and a feed-forward block, each followed by its norm."""

    def __init__(
        self,
        d_model: int = 256,
        n_head: int = 8,
        dim_feedforward: int = 1024,
        dropout: float = 0.0,
        activation: str = "relu",
        n_levels: int = 3,
        n_points: int | Sequence[int] = 4,
        cross_attn_method: Sampling = "default",
        offset_scale: float = 0.5,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.cross_attn = MSDeformableAttention(d_model, n_head, n_levels, n_points, cross_attn_method, offset_scale)
        self.self_attn = nn.MultiheadAttention(d_model, n_head, dropout=dropout, batch_first=True)
        self.linear1 = nn.Linear(d_model, dim_feedforward)
        self.linear2 = nn.Linear(dim_feedforward, d_model)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(d_model, layer_norm_eps) for _ in range(3))
        self.activation = get_activation(activation)
        self.dropout = nn.Dropout(dropout)
        nn.init.xavier_uniform_(self.linear1.weight)
        nn.init.xavier_uniform_(self.linear2.weight)

    def forward(
        self,
        tgt: Tensor,
        reference_points: Tensor,
        memory: Tensor,
        memory_spatial_shapes: SpatialShapes,
        memory_level_start_index: Sequence[int] | Tensor | None = None,
        attn_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        query_pos_embed: Tensor | None = None,
    ) -> Tensor:
        """`attn_mask` is `[Q, Q]`, and true where a query may not see another.

        Levels lie one after another, so `memory_level_start_index` follows from the shapes and is not read.
        """

        def placed(x: Tensor) -> Tensor:
            return x if query_pos_embed is None else x + query_pos_embed

        tgt = self.norm1(tgt + self.dropout(self._attend_to_queries(placed(tgt), tgt, attn_mask)))
        sampled = self.cross_attn(placed(tgt), reference_points, memory, memory_spatial_shapes, memory_mask)
        tgt = self.norm2(tgt + self.dropout(sampled))
        return self.norm3(tgt + self.dropout(self.linear2(self.dropout(self.activation(self.linear1(tgt))))))

    def _attend_to_queries(self, query: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        """`self_attn`, without its own transposes, which cost an exported graph several kernels a layer."""
        attention, (_, count, width) = self.self_attn, (int(side) for side in query.shape)
        weight, bias, heads = attention.in_proj_weight, attention.in_proj_bias, attention.num_heads

        def project(x: Tensor, start: int, parts: int) -> Tensor:
            rows = slice(start * width, (start + parts) * width)
            return (
                functional.linear(x, weight[rows], bias[rows])
                .reshape(-1, count, parts * heads, width // heads)
                .transpose(1, 2)
            )

        queries, keys = project(query, 0, 2).split(heads, dim=1)
        scores = queries @ keys.transpose(2, 3) * (width // heads) ** -0.5
        if mask is not None:
            scores = scores.masked_fill(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        shares = functional.dropout(scores.softmax(-1), attention.dropout, self.training)
        attended = shares @ project(value, 2, 1)
        return attention.out_proj(attended.transpose(1, 2).reshape(-1, count, width))


class TransformerDecoder(nn.Module):
    """A stack of layers, each of which refines the boxes of the one before."""

    def __init__(
        self, hidden_dim: int, decoder_layer: TransformerDecoderLayer, num_layers: int, eval_idx: int = -1
    ) -> None:
        super().__init__()
        if not -num_layers <= eval_idx < num_layers:
            raise ValueError(f"eval_idx {eval_idx} is not one of {num_layers} layers")
        self.layers = nn.ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers))
        self.hidden_dim = hidden_dim
        self.eval_idx = eval_idx % num_layers

    def forward(
        self,
        tgt: Tensor,
        ref_points_unact: Tensor,
        memory: Tensor,
        memory_spatial_shapes: SpatialShapes,
        memory_level_start_index: Sequence[int] | Tensor | None,
        bbox_head: nn.ModuleList,
        score_head: nn.ModuleList,
        query_pos_head: Callable[[Tensor], Tensor],
        attn_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Stacked boxes `[N, B, Q, 4]` and logits `[N, B, Q, classes]`: every layer in training, else `eval_idx`."""
        all_boxes, all_logits = [], []
        boxes = attached = ref_points_unact.sigmoid()
        for index, layer in enumerate(self.layers):
            tgt = layer(
                tgt,
                boxes.unsqueeze(2),
                memory,
                memory_spatial_shapes,
                memory_level_start_index,
                attn_mask,
                memory_mask,
                query_pos_head(boxes),
            )
            step = bbox_head[index](tgt)
            refined = (step + inverse_sigmoid(boxes)).sigmoid()
            if self.training:
                # The same values as `refined`, but this layer's loss also trains the step before it.
                all_boxes.append((step + inverse_sigmoid(attached)).sigmoid() if index else refined)
                all_logits.append(score_head[index](tgt))
            elif index == self.eval_idx:
                return refined.unsqueeze(0), score_head[index](tgt).unsqueeze(0)
            boxes, attached = refined.detach(), refined
        return torch.stack(all_boxes), torch.stack(all_logits)
