// Provides the location and the attention weight of each sampling point. The plain form reads them from its inputs,
// and the fused form computes them from offsets, logits and reference boxes.
#pragma once

#include <cmath>

#include "kernels/layout.cuh"
#include "kernels/memory.cuh"
#include "kernels/problem.h"

namespace detrt {

constexpr float kLog2E = 1.44269504f;

// fast_exp2 and fast_reciprocal take one instruction each. CUDA's own functions spend more instructions on results
// below 2^-126, which a softmax does not need.
__device__ __forceinline__ float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

__device__ __forceinline__ float fast_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

struct SamplingPoint {
  float x, y;  // The location, which runs from 0 to 1 across the point's level.
  float weight;
};

__device__ __forceinline__ uint32_t level_of_point(const Arguments& arguments, uint32_t point) {
  const uint64_t word = arguments.point_levels[point / kLevelsPerWord];
  return (word >> (point % kLevelsPerWord * kBitsPerLevel)) % (1u << kBitsPerLevel);
}

// Returns `base_point`, lowered if necessary so that point `base_point + lane` exists. A lane past the last point thus
// loads the last point again. That is cheaper than a branch, behind which the loads would wait for the softmax. The
// duplicate adds nothing to the output, because a padding point's corners all lie outside.
template <typename Traits>
__device__ __forceinline__ int clamp_base_point(const Arguments& arguments, uint32_t base_point, int lane) {
  const int points = Traits::points(arguments), base = base_point;
  return Traits::kPoints != kDynamic && base + Traits::kGroupSize <= points ? base : min(base, points - 1 - lane);
}

// Loads the sampling points of one lane. A group loads kGroupSize consecutive points at a time, so load() returns point
// `base_point + lane`. All lanes of a warp must construct their loaders together, because the softmax uses shuffles.
template <Form kForm, typename Traits>
class PointLoader;

template <typename Traits>
class PointLoader<Form::kPlain, Traits> {
 public:
  __device__ __forceinline__ PointLoader(const Arguments& arguments, const ThreadCoordinates& thread)
      : lane_(thread.lane) {
    const uint32_t column = thread.head * Traits::points(arguments) + thread.lane;
    locations_ = keep_in_register(
        element_address<const float>(arguments.positions, thread.query_row, arguments.positions_stride, 2 * column));
    weights_ = keep_in_register(
        element_address<const T>(arguments.weights, thread.query_row, arguments.weights_stride, column));
  }

  __device__ __forceinline__ SamplingPoint load(const Arguments& arguments, uint32_t base_point,
                                                uint32_t /*level*/) const {
    const int index = clamp_base_point<Traits>(arguments, base_point, lane_);
    return {__ldg(&locations_[2 * index]), __ldg(&locations_[2 * index + 1]), to_float(__ldg(&weights_[index]))};
  }

 private:
  using T = typename Traits::Element;
  int lane_;
  // Both pointers point at this lane's first point.
  const float* locations_;
  const T* weights_;
};

template <typename Traits>
class PointLoader<Form::kFused, Traits> {
 public:
  // Reduces the softmax's maximum and denominator across the group.
  __device__ __forceinline__ PointLoader(const Arguments& arguments, const ThreadCoordinates& thread)
      : lane_(thread.lane) {
    const uint32_t points = Traits::points(arguments);
    const uint32_t column = thread.head * points + thread.lane;
    offsets_ = keep_in_register(
        element_address<const T>(arguments.positions, thread.query_row, arguments.positions_stride, 2 * column));
    logits_ = keep_in_register(
        element_address<const T>(arguments.weights, thread.query_row, arguments.weights_stride, column));
    reference_ = keep_in_register(
        element_address<const char>(arguments.reference, thread.query_row, arguments.reference_stride));
    if constexpr (Traits::kSharedReference) shared_box_ = load_box(arguments, 0);

    max_logit_ = -INFINITY;
#pragma unroll(Traits::kPointUnroll)
    for (uint32_t base_point = 0; base_point < points; base_point += Traits::kGroupSize) {
      max_logit_ = fmaxf(max_logit_, logit(arguments, base_point));
    }
    for (int step = 1; step < Traits::kGroupSize; step *= 2) {
      max_logit_ = fmaxf(max_logit_, __shfl_xor_sync(kFullWarpMask, max_logit_, step));
    }

    float sum = -0.0f;  // The compiler can drop an addition to -0, but not one to +0.
#pragma unroll(Traits::kPointUnroll)
    for (uint32_t base_point = 0; base_point < points; base_point += Traits::kGroupSize) {
      const float term = softmax_numerator(arguments, base_point);
      if (base_point + thread.lane < points) sum += term;
    }
    for (int step = 1; step < Traits::kGroupSize; step *= 2) sum += __shfl_xor_sync(kFullWarpMask, sum, step);
    inverse_sum_ = fast_reciprocal(sum);
  }

  __device__ __forceinline__ SamplingPoint load(const Arguments& arguments, uint32_t base_point, uint32_t level) const {
    const int index = clamp_base_point<Traits>(arguments, base_point, lane_);
    const PointScale scale = arguments.point_scales[base_point + lane_];
    // A padding point takes the first level's box.
    const Box box = Traits::kSharedReference ? shared_box_ : load_box(arguments, level % kPaddingLevel);
    return {fmaf(to_float(__ldg(&offsets_[2 * index])) * scale.x, box.width, box.x),
            fmaf(to_float(__ldg(&offsets_[2 * index + 1])) * scale.y, box.height, box.y),
            softmax_numerator(arguments, base_point) * inverse_sum_};
  }

 private:
  using T = typename Traits::Element;

  struct Box {
    float x, y, width, height;
  };

  __device__ __forceinline__ Box load_box(const Arguments& arguments, uint32_t level) const {
    const float* box = element_address<const float>(reference_, level, arguments.reference_level_stride);
    const bool has_size = arguments.reference_has_size;
    return {__ldg(&box[0]), __ldg(&box[1]), has_size ? __ldg(&box[2]) : 1.0f, has_size ? __ldg(&box[3]) : 1.0f};
  }

  __device__ __forceinline__ float logit(const Arguments& arguments, uint32_t base_point) const {
    return to_float(__ldg(&logits_[clamp_base_point<Traits>(arguments, base_point, lane_)]));
  }

  __device__ __forceinline__ float softmax_numerator(const Arguments& arguments, uint32_t base_point) const {
    return fast_exp2((logit(arguments, base_point) - max_logit_) * kLog2E);
  }

  int lane_;
  // The offsets and the logits point at this lane's first point.
  const T* offsets_;
  const T* logits_;
  const char* reference_;
  Box shared_box_{};
  float max_logit_, inverse_sum_;
};

}  // namespace detrt
