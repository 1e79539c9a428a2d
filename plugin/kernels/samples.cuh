// Where each point lies and what it weighs: read in the plain form, and worked out in the fused one.
#pragma once

#include <cmath>

#include "kernels/layout.cuh"
#include "kernels/memory.cuh"
#include "kernels/problem.h"

namespace detrt {

constexpr float kLog2E = 1.44269504f;

// These two are one instruction each. CUDA's own spend more on results below 2^-126, which a softmax can do without.
__device__ __forceinline__ float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

__device__ __forceinline__ float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

// Where a point lies, from 0 to 1 across its level, and what it weighs.
struct Sample {
  float x, y, weight;
};

// How far a lane's point of this round is from its first. A lane past the last point reads that again, since behind a
// branch its loads would wait for the softmax. The table's padding then puts it outside.
template <typename L>
__device__ __forceinline__ int distance(const Arguments& arguments, uint32_t round, int lane) {
  const int points = L::points(arguments), first = round;
  return L::kPoints != kAny && first + L::kLanes <= points ? first : min(first, points - 1 - lane);
}

// Reads the samples of one lane, which takes point `round + lane` of each round. A whole warp constructs it together.
template <Form kForm, typename L>
class Samples;

template <typename L>
class Samples<Form::kPlain, L> {
 public:
  __device__ __forceinline__ Samples(const Arguments& arguments, const Task& task) : lane_(task.lane) {
    const uint32_t first = task.head * L::points(arguments) + task.lane;
    locations_ = pinned(address<const float>(arguments.positions, task.row, arguments.positions_stride, 2 * first));
    weights_ = pinned(address<const T>(arguments.weights, task.row, arguments.weights_stride, first));
  }

  __device__ __forceinline__ Sample read(const Arguments& arguments, uint32_t round, const Point&) const {
    const int at = distance<L>(arguments, round, lane_);
    return {__ldg(&locations_[2 * at]), __ldg(&locations_[2 * at + 1]), to_float(__ldg(&weights_[at]))};
  }

 private:
  using T = typename L::Element;
  int lane_;
  const float* locations_;
  const T* weights_;
};

template <typename L>
class Samples<Form::kFused, L> {
 public:
  __device__ __forceinline__ Samples(const Arguments& arguments, const Task& task) : lane_(task.lane) {
    const uint32_t points = L::points(arguments);
    const uint32_t first = task.head * points + task.lane;
    offsets_ = pinned(address<const T>(arguments.positions, task.row, arguments.positions_stride, 2 * first));
    logits_ = pinned(address<const T>(arguments.weights, task.row, arguments.weights_stride, first));
    reference_ = pinned(address<const float>(arguments.reference, task.row, arguments.reference_stride));

    peak_ = -INFINITY;
#pragma unroll(L::kUnroll)
    for (uint32_t round = 0; round < points; round += L::kLanes) {
      peak_ = fmaxf(peak_, logit(arguments, round));
    }
    for (int step = 1; step < L::kLanes; step *= 2) peak_ = fmaxf(peak_, __shfl_xor_sync(kWholeWarp, peak_, step));

    float total = -0.0f;  // Adding to this zero, unlike the other, compiles to nothing.
#pragma unroll(L::kUnroll)
    for (uint32_t round = 0; round < points; round += L::kLanes) {
      const float term = exponential(arguments, round);
      if (round + task.lane < points) total += term;
    }
    for (int step = 1; step < L::kLanes; step *= 2) total += __shfl_xor_sync(kWholeWarp, total, step);
    inverse_total_ = reciprocal(total);
  }

  __device__ __forceinline__ Sample read(const Arguments& arguments, uint32_t round, const Point& point) const {
    const int at = distance<L>(arguments, round, lane_);
    const float* box = reference_ + point.reference_column;
    const float width = arguments.reference_has_size ? __ldg(&box[2]) : 1.0f;
    const float height = arguments.reference_has_size ? __ldg(&box[3]) : 1.0f;
    return {fmaf(to_float(__ldg(&offsets_[2 * at])) * point.scale_x, width, __ldg(&box[0])),
            fmaf(to_float(__ldg(&offsets_[2 * at + 1])) * point.scale_y, height, __ldg(&box[1])),
            exponential(arguments, round) * inverse_total_};
  }

 private:
  using T = typename L::Element;

  __device__ __forceinline__ float logit(const Arguments& arguments, uint32_t round) const {
    return to_float(__ldg(&logits_[distance<L>(arguments, round, lane_)]));
  }

  __device__ __forceinline__ float exponential(const Arguments& arguments, uint32_t round) const {
    return power_of_two((logit(arguments, round) - peak_) * kLog2E);
  }

  int lane_;
  const T* offsets_;
  const T* logits_;
  const float* reference_;
  float peak_, inverse_total_;
};

}  // namespace detrt
