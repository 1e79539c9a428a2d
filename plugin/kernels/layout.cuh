// How a variant spreads its work over blocks and lanes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/arguments.h"

namespace detrt {

constexpr int kVectorBytes = 16;
constexpr int kAny = 0;  // A count that the variant reads from its arguments.
constexpr int kWarpLanes = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;
constexpr int kTileWidth = 8;
// Allows 128 registers, enough to hold a whole burst of loads. Without a figure, ptxas aims as low as 32 and may spill.
constexpr int kResidentThreads = 512;

// For heads of kChannelCount channels and kPointCount points.
template <typename T, int kChannelCount, int kPointCount, detrt_schedule kSchedule>
struct Layout {
  using Element = T;
  static constexpr int kChannels = kChannelCount;
  static constexpr int kPoints = kPointCount;
  static constexpr bool kTiled = kSchedule == DETRT_SCHEDULE_TILED;

  static constexpr int kLaneChannels = kChannels == kAny ? 1 : kVectorBytes / sizeof(T);
  static constexpr int kLaneCorners = kSchedule == DETRT_SCHEDULE_SPLIT ? 1 : 4;
  static constexpr int kChannelLanes = kChannels == kAny ? 16 : kChannels / kLaneChannels;
  static constexpr int kLanes = kChannelLanes * 4 / kLaneCorners;  // Of a group.
  static constexpr int kBlockThreads = kTiled ? 256 : 64;
  static constexpr int kBlockQueries = kBlockThreads / kLanes;
  // The points posted between two barriers. Shared memory comes out of the L1 cache, so blocks of many queries post
  // fewer.
  static constexpr int kRounds = kPoints == kAny ? 1 : (kPoints + kLanes - 1) / kLanes;
  static constexpr int kSlots = kLanes * std::min(kRounds, kBlockQueries > 16 ? 2 : 3);
  // The points whose loads are issued together, with no branch between them.
  static constexpr int kBurst = std::min({kSlots, 16 / kLaneCorners, kPoints == kAny ? kSlots : kPoints});
  // Loops over a known number of points unroll in full, and the compiler then reads each logit once.
  static constexpr int kUnroll = kPoints == kAny ? 1 : kPoints;
  // With FP32's few instructions for each load, ptxas overlaps unrolled bursts until it spills.
  static constexpr int kBurstUnroll = sizeof(T) == 2 ? kUnroll : 1;

  static_assert(kSlots % kBurst == 0 || kBurst == kPoints, "a burst must not run past the slots");
  static_assert(kWarpLanes % kLanes == 0, "a group must not straddle warps");
  static_assert(DETRT_MAX_POINTS % kLanes == 0, "idle lanes read the table's padding");
  static_assert(!kTiled || kBlockQueries % kTileWidth == 0, "a tile has whole rows");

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

// Where a group's query is in its image. The lanes of a warp meet at shuffles and barriers, so a group past the edge
// repeats a query that exists, and stores nothing.
struct Query {
  uint32_t index;
  bool repeated;
};

template <typename L>
__device__ __forceinline__ Query find_query(const Arguments& arguments, uint32_t group) {
  if constexpr (L::kTiled) {
    uint32_t level = 0;
    while (blockIdx.x >= arguments.tilings[level].end_tile) ++level;
    const Tiling& tiling = arguments.tilings[level];
    const uint32_t tile = blockIdx.x - tiling.first_tile;
    const uint32_t x = tile % tiling.tiles_across * kTileWidth + group % kTileWidth;
    const uint32_t y = tile / tiling.tiles_across * (L::kBlockQueries / kTileWidth) + group / kTileWidth;
    return {tiling.first_query + min(y, tiling.height - 1) * tiling.width + min(x, tiling.width - 1),
            x >= tiling.width || y >= tiling.height};
  } else {
    const uint32_t query = blockIdx.x * L::kBlockQueries + group;
    return {min(query, arguments.queries - 1), query >= arguments.queries};
  }
}

}  // namespace detrt
