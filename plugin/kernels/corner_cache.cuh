// The shared memory in which the lanes of a group exchange corners, and the gather that reads the values at them.
#pragma once

#include "kernels/bilinear.cuh"

namespace detrt {

// Holds the corners of kCachedPoints points for each query of a block. One lane stores a point, and every lane of its
// group reads it. Shared memory lets a lane read all four tokens or weights at once, where shuffles would need an
// instruction for each.
template <typename Traits>
class CornerCache {
 public:
  __device__ __forceinline__ void store(uint32_t group, uint32_t slot, const Corners& corners) {
    tokens_[slot][group] = corners.tokens;
    weights_[slot][group] = corners.weights;
    inside_masks_[group][slot] = corners.inside_mask;
  }

  // Adds the weighted values of kPointsPerGather points, starting at `first_slot`, to `sums`. The lane takes
  // kCornersPerLane corners of each point, starting at `first_corner`. `value` points at the lane's channels of the
  // image's first token, and `stride` is the number of bytes between tokens.
  __device__ __forceinline__ void gather(const char* value, uint32_t stride, uint32_t group, uint32_t first_corner,
                                         int first_slot, float (&sums)[Traits::kChannelsPerLane]) const {
    using Channels = AlignedVector<typename Traits::Element, Traits::kChannelsPerLane>;
    // All loads are issued before the first result is used, so that their latencies overlap.
    Channels loaded[Traits::kPointsPerGather][Traits::kCornersPerLane];
#pragma unroll
    for (int point = 0; point < Traits::kPointsPerGather; ++point) {
      const auto tokens = lane_corners(tokens_[first_slot + point][group], first_corner);
#pragma unroll
      for (int corner = 0; corner < Traits::kCornersPerLane; ++corner) {
        loaded[point][corner] = *element_address<const Channels>(value, tokens.data[corner], stride);
      }
    }
#pragma unroll
    for (int point = 0; point < Traits::kPointsPerGather; ++point) {
      const auto weights = lane_corners(weights_[first_slot + point][group], first_corner);
#pragma unroll
      for (int corner = 0; corner < Traits::kCornersPerLane; ++corner) {
        const bool inside = inside_masks_[group][first_slot + point] & inside_bit(first_corner + corner);
#pragma unroll
        for (int c = 0; c < Traits::kChannelsPerLane; ++c) {
          const float value_here = to_float(loaded[point][corner].data[c]);
          if (inside) sums[c] = fmaf(weights.data[corner], value_here, sums[c]);
        }
      }
    }
  }

 private:
  // Reads the entries of this lane's corners with one load from shared memory.
  template <typename T>
  static __device__ __forceinline__ AlignedVector<T, Traits::kCornersPerLane> lane_corners(
      const AlignedVector<T, 4>& corners, uint32_t first_corner) {
    return *reinterpret_cast<const AlignedVector<T, Traits::kCornersPerLane>*>(&corners.data[first_corner]);
  }

  // The rows are padded so that the stores of eight neighbouring lanes fall into different banks.
  static constexpr int kPitch = Traits::kQueriesPerBlock + (Traits::kGroupSize < 8 ? 8 / Traits::kGroupSize : 1);
  AlignedVector<uint32_t, 4> tokens_[Traits::kCachedPoints][kPitch];
  AlignedVector<float, 4> weights_[Traits::kCachedPoints][kPitch];
  alignas(16) uint32_t inside_masks_[Traits::kQueriesPerBlock][Traits::kCachedPoints];
};

}  // namespace detrt
