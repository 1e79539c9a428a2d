// The one kernel template behind every variant.
//
// A group of neighbouring lanes shares a (query, head). Each lane owns a run of the head's channels, and works out the
// corners and weights of every kLanes-th point. The group trades those by shuffle, and each lane gathers and sums its
// own channels of every corner.
#pragma once

#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>

#include "kernels/arguments.h"
#include "kernels/problem.h"

namespace detrt {

constexpr int kBlockThreads = 64;
// Allows 128 registers, enough to hold a whole burst of loads. Without a figure, ptxas aims as low as 32 and may spill.
constexpr int kResidentBlocks = 8;
constexpr int kVectorBytes = 16;
constexpr int kAny = 0;  // A count that the variant reads from its arguments.
constexpr unsigned kWholeWarp = 0xffffffffu;

// How a variant spreads a head of kChannels channels and kPoints points over lanes.
template <typename T, int kChannelCount, int kPointCount>
struct Layout {
  using Element = T;
  static constexpr int kChannels = kChannelCount;
  static constexpr int kPoints = kPointCount;
  static constexpr int kLaneChannels = kChannels == kAny ? 1 : kVectorBytes / sizeof(T);
  static constexpr int kLanes = kChannels == kAny ? 16 : kChannels / kLaneChannels;
  static constexpr int kBlockQueries = kBlockThreads / kLanes;
  // The points whose loads are issued together, with no branch between them.
  static constexpr int kBurst = kLanes < 4 ? kLanes : 4;
  // Loops over a known number of points unroll in full, and the compiler then reads each logit once.
  static constexpr int kUnroll = kPoints == kAny ? 1 : kPoints;

  static_assert(32 % kLanes == 0, "a group must not straddle warps");
  static_assert(DETRT_MAX_POINTS % kLanes == 0, "idle lanes read the table's padding");

  static __device__ __forceinline__ uint32_t channels(const Arguments& arguments) {
    return kChannels == kAny ? arguments.channels : kChannels;
  }
  static __device__ __forceinline__ uint32_t points(const Arguments& arguments) {
    return kPoints == kAny ? arguments.points : kPoints;
  }
};

// The work of one lane.
struct Task {
  uint32_t row;  // The query, counted through the whole batch.
  uint32_t head;
  uint32_t lane;  // Within its group.
};

// Channels that move in one load or store.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T channel[kCount];
};

__device__ __forceinline__ float to_float(float x) {
  return x;
}
__device__ __forceinline__ float to_float(__half x) {
  return __half2float(x);
}
__device__ __forceinline__ void assign(float& to, float x) {
  to = x;
}
__device__ __forceinline__ void assign(__half& to, float x) {
  to = __float2half_rn(x);
}

// The address of a column in a row. Sizes below 2^32 multiply into a 64-bit offset with one instruction.
template <typename T, typename Byte>
__device__ __forceinline__ T* address(Byte* tensor, uint32_t row, uint32_t stride, uint32_t column = 0) {
  return reinterpret_cast<T*>(tensor + uint64_t{row} * stride) + column;
}

// Keeps a finished address in registers. Left alone, the compiler takes it apart and adds it up again at every load.
template <typename T>
__device__ __forceinline__ const T* pinned(const T* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// Where a point lies, from 0 to 1 across its level, and what it weighs.
struct Sample {
  float x, y, weight;
};

// Reads the samples of one lane, which takes point `round + lane` of each round. A whole warp constructs it together.
template <Form kForm, typename L>
class Samples;

template <typename L>
class Samples<Form::kPlain, L> {
 public:
  __device__ __forceinline__ Samples(const Arguments& arguments, const Task& task) {
    const uint32_t first = task.head * L::points(arguments) + task.lane;
    locations_ = pinned(address<const float>(arguments.positions, task.row, arguments.positions_stride, 2 * first));
    weights_ = pinned(address<const T>(arguments.weights, task.row, arguments.weights_stride, first));
  }

  __device__ __forceinline__ Sample read(const Arguments&, uint32_t round, const Point&) const {
    return {locations_[2 * round], locations_[2 * round + 1], to_float(weights_[round])};
  }

 private:
  using T = typename L::Element;
  const float* locations_;
  const T* weights_;
};

template <typename L>
class Samples<Form::kFused, L> {
 public:
  __device__ __forceinline__ Samples(const Arguments& arguments, const Task& task) {
    const uint32_t points = L::points(arguments);
    const uint32_t first = task.head * points + task.lane;
    offsets_ = pinned(address<const T>(arguments.positions, task.row, arguments.positions_stride, 2 * first));
    logits_ = pinned(address<const T>(arguments.weights, task.row, arguments.weights_stride, first));
    reference_ = pinned(address<const float>(arguments.reference, task.row, arguments.reference_stride));

    peak_ = -INFINITY;
#pragma unroll(L::kUnroll)
    for (uint32_t round = 0; round < points; round += L::kLanes) {
      if (round + task.lane < points) peak_ = fmaxf(peak_, to_float(logits_[round]));
    }
    for (int step = 1; step < L::kLanes; step *= 2) peak_ = fmaxf(peak_, __shfl_xor_sync(kWholeWarp, peak_, step));

    float total = 0;
#pragma unroll(L::kUnroll)
    for (uint32_t round = 0; round < points; round += L::kLanes) {
      if (round + task.lane < points) total += exponential(round);
    }
    for (int step = 1; step < L::kLanes; step *= 2) total += __shfl_xor_sync(kWholeWarp, total, step);
    inverse_total_ = __fdividef(1.0f, total);
  }

  __device__ __forceinline__ Sample read(const Arguments& arguments, uint32_t round, const Point& point) const {
    const float* box = reference_ + point.reference_column;
    const float width = arguments.reference_has_size ? box[2] : 1.0f;
    const float height = arguments.reference_has_size ? box[3] : 1.0f;
    return {fmaf(to_float(offsets_[2 * round]) * point.scale_x, width, box[0]),
            fmaf(to_float(offsets_[2 * round + 1]) * point.scale_y, height, box[1]),
            exponential(round) * inverse_total_};
  }

 private:
  using T = typename L::Element;

  __device__ __forceinline__ float exponential(uint32_t round) const {
    return __expf(to_float(logits_[round]) - peak_);
  }

  const T* offsets_;
  const T* logits_;
  const float* reference_;
  float peak_, inverse_total_;
};

// Stands in for the weight of a corner outside its level. A zero would not do, as 0 * inf is NaN. This is a signalling
// NaN, which no product yields, so no true weight is taken for it.
constexpr uint32_t kOutside = 0x7f800001u;

// The four corners of a point, row by row. One that is outside names token 0, which is always safe to load.
struct Corners {
  uint32_t token[4];
  uint32_t weight_bits[4];
};

// The two pixels that a location lies between along one axis.
struct Neighbours {
  uint32_t first;  // Wraps around below zero, so that one comparison tests both borders.
  float weight[2];
  bool inside[2];
};

__device__ __forceinline__ Neighbours find_neighbours(float location, uint32_t size) {
  // fmaxf sends NaN outside, and the conversion saturates.
  const float pixel = fmaxf(fmaf(location, static_cast<float>(size), -0.5f), -2.0f);
  const uint32_t first = __float2int_rd(pixel);
  const float fraction = pixel - floorf(pixel);
  return {first, {1.0f - fraction, fraction}, {first < size, first + 1 < size}};
}

__device__ __forceinline__ Corners find_corners(const Sample& sample, const Point& point) {
  const Neighbours columns = find_neighbours(sample.x, point.width);
  const Neighbours rows = find_neighbours(sample.y, point.height);
  const uint32_t top_left = point.first_token + rows.first * point.width + columns.first;
  Corners corners;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int row = corner / 2, column = corner % 2;
    const bool inside = rows.inside[row] && columns.inside[column];
    const float weight = sample.weight * rows.weight[row] * columns.weight[column];
    corners.token[corner] = inside ? top_left + row * point.width + column : 0;
    corners.weight_bits[corner] = inside ? __float_as_uint(weight) : kOutside;
  }
  return corners;
}

// Adds this lane's channels of the points that kBurst lanes of its group hold, from `first_lane` on.
template <typename L>
__device__ __forceinline__ void gather(const char* value, uint32_t stride, const Corners& mine, int first_lane,
                                       float (&sums)[L::kLaneChannels]) {
  using Channels = Pack<typename L::Element, L::kLaneChannels>;
  Channels loaded[4 * L::kBurst];
#pragma unroll
  for (int i = 0; i < 4 * L::kBurst; ++i) {
    const uint32_t token = __shfl_sync(kWholeWarp, mine.token[i % 4], first_lane + i / 4, L::kLanes);
    loaded[i] = *address<const Channels>(value, token, stride);
  }
#pragma unroll
  for (int i = 0; i < 4 * L::kBurst; ++i) {
    const uint32_t bits = __shfl_sync(kWholeWarp, mine.weight_bits[i % 4], first_lane + i / 4, L::kLanes);
#pragma unroll
    for (int c = 0; c < L::kLaneChannels; ++c) {
      const float sum = fmaf(__uint_as_float(bits), to_float(loaded[i].channel[c]), sums[c]);
      sums[c] = bits == kOutside ? sums[c] : sum;
    }
  }
}

// The grid is (tiles of queries, heads, images).
template <Form kForm, typename L>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    deformable_attention(const __grid_constant__ Arguments arguments) {
  using T = typename L::Element;
  using Channels = Pack<T, L::kLaneChannels>;
  const uint32_t channels = L::channels(arguments);
  const uint32_t points = L::points(arguments);

  // Shuffles need the whole warp, so a lane past the last query or channel repeats the last one, and stores nothing.
  const uint32_t query = blockIdx.x * L::kBlockQueries + threadIdx.x / L::kLanes;
  const uint32_t row = blockIdx.z * arguments.queries + min(query, arguments.queries - 1);
  const Task task{row, blockIdx.y, threadIdx.x % L::kLanes};
  const Samples<kForm, L> samples(arguments, task);

  // Only the general variant can take more than one pass.
  for (uint32_t first_channel = 0; first_channel < channels; first_channel += L::kLanes * L::kLaneChannels) {
    const uint32_t channel = first_channel + task.lane * L::kLaneChannels;
    const uint32_t column = task.head * channels + min(channel, channels - L::kLaneChannels);
    const T* value =
        pinned(address<const T>(arguments.value, blockIdx.z * arguments.tokens, arguments.value_stride, column));
    float sums[L::kLaneChannels] = {};
#pragma unroll(L::kUnroll)
    for (uint32_t round = 0; round < points; round += L::kLanes) {
      const Point& point = arguments.table[round + task.lane];
      const Sample sample = round + task.lane < points ? samples.read(arguments, round, point) : Sample{};
      const Corners corners = find_corners(sample, point);
#pragma unroll(L::kUnroll)
      for (int lane = 0; lane < L::kLanes && round + lane < points; lane += L::kBurst) {
        gather<L>(reinterpret_cast<const char*>(value), arguments.value_stride, corners, lane, sums);
      }
    }

    Channels result;
#pragma unroll
    for (int c = 0; c < L::kLaneChannels; ++c) assign(result.channel[c], sums[c]);
    if (query < arguments.queries && channel < channels) {
      *reinterpret_cast<Channels*>(address<T>(arguments.output, row, arguments.output_stride, column)) = result;
    }
  }
}

}  // namespace detrt
