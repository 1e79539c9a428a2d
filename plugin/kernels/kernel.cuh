// The one kernel template behind every variant.
//
// A group of neighbouring lanes shares a (query, head). In each round, every lane works out the corners of one point
// and posts them in shared memory. Each lane then gathers and sums its own run of channels: of all four corners of
// those points, or in a split variant of one.
#pragma once

#include "kernels/board.cuh"

namespace detrt {

// The grid is (runs or tiles of queries, heads, images).
template <Form kForm, typename L>
__global__ void __launch_bounds__(L::kBlockThreads, kResidentThreads / L::kBlockThreads)
    deformable_attention(const __grid_constant__ Arguments arguments) {
  using T = typename L::Element;
  using Channels = Pack<T, L::kLaneChannels>;
  __shared__ Board<L> board;
  const uint32_t channels = L::channels(arguments);
  const uint32_t points = L::points(arguments);

  const uint32_t group = threadIdx.x / L::kLanes;
  const Query query = find_query<L>(arguments, group);
  const Task task{blockIdx.z * arguments.queries + query.index, blockIdx.y, threadIdx.x % L::kLanes};
  const uint32_t first_corner = task.lane / L::kChannelLanes;
  const Samples<kForm, L> samples(arguments, task);

  // Only the general variant can take more than one pass. A lane past the last channel repeats it.
  for (uint32_t first_channel = 0; first_channel < channels; first_channel += L::kChannelLanes * L::kLaneChannels) {
    const uint32_t channel = first_channel + task.lane % L::kChannelLanes * L::kLaneChannels;
    const uint32_t column = task.head * channels + min(channel, channels - L::kLaneChannels);
    const T* value =
        pinned(address<const T>(arguments.value, blockIdx.z * arguments.tokens, arguments.value_stride, column));
    float sums[L::kLaneChannels] = {};
#pragma unroll(L::kUnroll)
    for (uint32_t first = 0; first < points; first += L::kSlots) {
      if (first > 0 || first_channel > 0) __syncwarp();  // The posts before have been read.
#pragma unroll
      for (uint32_t slot = 0; slot < L::kSlots; slot += L::kLanes) {
        const uint32_t round = first + slot;
        if (round >= points) break;
        const Point& point = arguments.table[round + task.lane];
        board.post(group, slot + task.lane, find_corners(samples.read(arguments, round, point), point));
      }
      __syncwarp();
      // A burst runs on into the table's padding rather than branch.
#pragma unroll(L::kBurstUnroll)
      for (int slot = 0; slot < L::kSlots; slot += L::kBurst) {
        if (first + slot >= points) break;
        board.gather(reinterpret_cast<const char*>(value), pinned(arguments.value_stride), group, first_corner, slot,
                     sums);
      }
    }

    Channels result;
#pragma unroll
    for (int c = 0; c < L::kLaneChannels; ++c) {
#pragma unroll
      for (int step = L::kChannelLanes; step < L::kLanes; step *= 2) {
        sums[c] += __shfl_xor_sync(kWholeWarp, sums[c], step);
      }
      assign(result.at[c], sums[c]);
    }
    if (!query.repeated && channel < channels && first_corner == 0) {
      *reinterpret_cast<Channels*>(address<T>(arguments.output, task.row, arguments.output_stride, column)) = result;
    }
  }
}

}  // namespace detrt
