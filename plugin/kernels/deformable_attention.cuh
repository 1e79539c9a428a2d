// The multi-scale deformable attention kernel. Every variant is an instance of this one template.
#pragma once

#include "kernels/corner_cache.cuh"

namespace detrt {

// B is the batch, S the tokens of all levels, Q the queries, H the heads, D the channels of a head, L the levels and P
// the points of all levels together.
//
//   value       [B, S, H, D]
//   offsets     [B, Q, H, P, 2]          fused form
//   logits      [B, Q, H, P]             fused form
//   reference   [B, Q, 1 or L, 2 or 4]   fused form
//   locations   [B, Q, H, P, 2]          plain form
//   weights     [B, Q, H, P]             plain form
//   output      [B, Q, H, D]
//
// The kernel computes the same as this loop, with all arithmetic in FP32:
//
//   for each image b, query q and head h:
//     if fused:
//       weights[b, q, h, :] = softmax(logits[b, q, h, :])
//       for p in range(P):
//         box = reference[b, q, point_levels[p]]   # or the query's only box; box.wh is 1 if it has no size
//         locations[b, q, h, p] = box.xy + offsets[b, q, h, p] * point_scales[p] * box.wh
//     output[b, q, h, :] = 0
//     for p in range(P):
//       level = point_levels[p]
//       height, width = level_shapes[level]
//       x, y = locations[b, q, h, p] * (width, height) - 0.5
//       for row in (floor(y), floor(y) + 1):
//         for column in (floor(x), floor(x) + 1):
//           if 0 <= row < height and 0 <= column < width:
//             bilinear = (1 - abs(y - row)) * (1 - abs(x - column))
//             token = level_starts[level] + row * width + column
//             output[b, q, h, :] += weights[b, q, h, p] * bilinear * value[b, token, h, :]
//
// The grid is (blocks of queries, H, B), and one group of lanes computes each output[b, q, h, :] (see layout.cuh). So
// that the coordinate arithmetic is not repeated for every channel, the group alternates between two phases:
//
//   1. The lanes divide the points. Each computes the corners of its points and stores them in shared memory.
//   2. The lanes divide the channels. Each reads the corners of all those points, and accumulates its own channels.
//
// In a split variant the lanes also divide the four corners in phase 2, and add up their sums at the end.
template <Form kForm, typename Traits>
__global__ void __launch_bounds__(Traits::kThreadsPerBlock, kMinThreadsPerMultiprocessor / Traits::kThreadsPerBlock)
    deformable_attention(const __grid_constant__ Arguments arguments) {
  using T = typename Traits::Element;
  using Channels = AlignedVector<T, Traits::kChannelsPerLane>;
  __shared__ CornerCache<Traits> cache;
  const uint32_t channels = Traits::channels(arguments);
  const uint32_t points = Traits::points(arguments);

  const uint32_t group = threadIdx.x / Traits::kGroupSize;
  const GroupQuery query = find_query<Traits>(arguments, group);
  const ThreadCoordinates thread{blockIdx.z * arguments.queries + query.index, blockIdx.y,
                                 threadIdx.x % Traits::kGroupSize};
  const uint32_t first_corner = thread.lane / Traits::kLanesPerCorner;
  const PointLoader<kForm, Traits> loader(arguments, thread);

  // This loop runs more than once only in the general variant. A lane past the last channel computes the last channels
  // again and does not store them.
  constexpr int kChannelsPerPass = Traits::kLanesPerCorner * Traits::kChannelsPerLane;
  for (uint32_t first_channel = 0; first_channel < channels; first_channel += kChannelsPerPass) {
    const uint32_t channel = first_channel + thread.lane % Traits::kLanesPerCorner * Traits::kChannelsPerLane;
    const uint32_t column = thread.head * channels + min(channel, channels - Traits::kChannelsPerLane);
    const T* value = keep_in_register(
        element_address<const T>(arguments.value, blockIdx.z * arguments.tokens, arguments.value_stride, column));
    float sums[Traits::kChannelsPerLane] = {};
    const uint32_t rounds = (points + Traits::kCachedPoints - 1) / Traits::kCachedPoints;
#pragma unroll(Traits::kRoundUnroll)
    for (uint32_t round = 0; round < rounds; ++round) {
      const uint32_t first_point = round * Traits::kCachedPoints;
      // Phase 1 overwrites the cache, so it first waits until every lane has read the previous points.
      if (first_point > 0 || first_channel > 0) __syncwarp();
#pragma unroll
      for (uint32_t slot = 0; slot < Traits::kCachedPoints; slot += Traits::kGroupSize) {
        const uint32_t base_point = first_point + slot;
        if (base_point >= points) continue;
        const uint32_t level = level_of_point(arguments, base_point + thread.lane);
        const SamplingPoint point = loader.load(arguments, base_point, level);
        cache.store(group, slot + thread.lane, find_corners(point, arguments.levels[level]));
      }
      __syncwarp();
      // Phase 2. To avoid a branch, the last gather may include padding points, whose corners are all outside.
#pragma unroll(Traits::kGatherUnroll)
      for (int slot = 0; slot < Traits::kCachedPoints; slot += Traits::kPointsPerGather) {
        if (first_point + slot >= points) continue;
        cache.gather(reinterpret_cast<const char*>(value), keep_in_register(arguments.value_stride), group,
                     first_corner, slot, sums);
      }
    }

    Channels result;
#pragma unroll
    for (int c = 0; c < Traits::kChannelsPerLane; ++c) {
      // This loop adds up the four corners in a split variant, and is empty in the others.
#pragma unroll
      for (int step = Traits::kLanesPerCorner; step < Traits::kGroupSize; step *= 2) {
        sums[c] += __shfl_xor_sync(kFullWarpMask, sums[c], step);
      }
      from_float(result.data[c], sums[c]);
    }
    if (!query.is_padding && channel < channels && first_corner == 0) {
      *reinterpret_cast<Channels*>(
          element_address<T>(arguments.output, thread.query_row, arguments.output_stride, column)) = result;
    }
  }
}

}  // namespace detrt
