// The shared memory through which the lanes of a group hand each other corners, and the gather that reads it.
#pragma once

#include "kernels/corners.cuh"

namespace detrt {

// A lane's share of a point is one read of each array, where shuffles would take one for each token and weight.
template <typename L>
class Board {
 public:
  __device__ __forceinline__ void post(uint32_t group, uint32_t slot, const Corners& corners) {
    tokens_[slot][group] = corners.tokens;
    weights_[slot][group] = corners.weights;
    inside_[group][slot] = corners.inside;
  }

  // Adds this lane's channels and corners of kBurst points. All loads come before the first use.
  __device__ __forceinline__ void gather(const char* value, uint32_t stride, uint32_t group, uint32_t first_corner,
                                         int first_slot, float (&sums)[L::kLaneChannels]) const {
    using Channels = Pack<typename L::Element, L::kLaneChannels>;
    Channels loaded[L::kBurst][L::kLaneCorners];
#pragma unroll
    for (int point = 0; point < L::kBurst; ++point) {
      const auto tokens = share(tokens_[first_slot + point][group], first_corner);
#pragma unroll
      for (int corner = 0; corner < L::kLaneCorners; ++corner) {
        loaded[point][corner] = *address<const Channels>(value, tokens.at[corner], stride);
      }
    }
#pragma unroll
    for (int point = 0; point < L::kBurst; ++point) {
      const auto weights = share(weights_[first_slot + point][group], first_corner);
#pragma unroll
      for (int corner = 0; corner < L::kLaneCorners; ++corner) {
        const bool inside = inside_[group][first_slot + point] & inside_bit(first_corner + corner);
#pragma unroll
        for (int c = 0; c < L::kLaneChannels; ++c) {
          const float sum = fmaf(weights.at[corner], to_float(loaded[point][corner].at[c]), sums[c]);
          sums[c] = inside ? sum : sums[c];
        }
      }
    }
  }

 private:
  template <typename T>
  static __device__ __forceinline__ Pack<T, L::kLaneCorners> share(const Pack<T, 4>& corners, uint32_t first) {
    return *reinterpret_cast<const Pack<T, L::kLaneCorners>*>(&corners.at[first]);
  }

  // The padding puts the posts of eight neighbouring lanes in different banks.
  static constexpr int kPitch = L::kBlockQueries + (L::kLanes < 8 ? 8 / L::kLanes : 1);
  Pack<uint32_t, 4> tokens_[L::kSlots][kPitch];
  Pack<float, 4> weights_[L::kSlots][kPitch];
  alignas(16) uint32_t inside_[L::kBlockQueries][L::kSlots];
};

}  // namespace detrt
