// The thread layout: how a kernel variant divides its work among blocks and lanes.
//
// A block works on several queries of one head of one image. Each of those queries belongs to a "group" of
// neighbouring lanes of one warp, and the lanes of a group divide the head's channels among themselves. For example,
// with 32 channels in FP16 a group has 4 lanes of 8 channels each, and a block of 64 threads takes 16 queries.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/arguments.h"

namespace detrt {

constexpr int kMaxVectorBytes = 16;
constexpr int kDynamic = 0;  // Marks a size that the kernel reads from its arguments at run time.
constexpr int kWarpSize = 32;
constexpr unsigned kFullWarpMask = 0xffffffffu;
constexpr int kTileWidth = 8;
// This launch bound allows 128 registers a thread, which is enough to hold all the loads of one gather. Without a
// bound, ptxas aims for as few as 32 registers and may spill.
constexpr int kMinThreadsPerMultiprocessor = 512;

// Returns the largest power of two, up to kMaxVectorBytes, that divides `bytes`.
constexpr uint32_t largest_vector_bytes(uint64_t bytes) {
  bytes |= kMaxVectorBytes;
  return bytes & ~(bytes - 1);
}

constexpr int round_up_to_power_of_two(int count) {
  return count <= 1 ? 1 : 2 * round_up_to_power_of_two((count + 1) / 2);
}

// A lane has registers for 16 loads. Six points are gathered in two halves, so that no padding is loaded.
constexpr int points_per_gather(int points, int group_size, int corners_per_lane) {
  const int most = 16 / corners_per_lane;
  if (points == kDynamic) return std::min(most, group_size);
  if (points <= most) return points;
  return points % most == 0 ? most : group_size == 1 ? 3 : 2;
}

// The compile-time constants of one variant. Wherever a template has a parameter named Traits, it takes one of these.
// kChannelCount and kPointCount are the channels and the sampling points of one head, and either may be kDynamic.
template <typename T, int kChannelCount, int kPointCount, detrt_schedule kSchedule>
struct Layout {
  using Element = T;
  static constexpr int kChannels = kChannelCount;
  static constexpr int kPoints = kPointCount;
  // RT-DETR and its descendants have one box for all levels, which a lane then loads once. Only Deformable DETR, with
  // its 16 points, has one for each level.
  static constexpr bool kSharedReference = kPoints != kDynamic && kPoints != 16;
  static constexpr bool kTiled = kSchedule == DETRT_SCHEDULE_TILED;

  // A lane loads the widest vector at which every head can start: 16 bytes for 32 FP16 channels, and 8 for 12.
  static constexpr int kVectorBytes = kChannels == kDynamic ? sizeof(T) : largest_vector_bytes(kChannels * sizeof(T));
  static constexpr int kChannelsPerLane = kVectorBytes / sizeof(T);
  // The split schedule gives each of a point's four corners its own lanes, which makes a group four times as large.
  static constexpr int kCornersPerLane = kSchedule == DETRT_SCHEDULE_SPLIT ? 1 : 4;
  static constexpr int kLanesPerCorner =
      kChannels == kDynamic ? 16 : round_up_to_power_of_two(kChannels / kChannelsPerLane);
  static constexpr int kGroupSize = kLanesPerCorner * 4 / kCornersPerLane;
  static constexpr int kThreadsPerBlock = kTiled ? 256 : 64;
  static constexpr int kQueriesPerBlock = kThreadsPerBlock / kGroupSize;

  // One gather issues the loads of this many points together, with no branch between them.
  static constexpr int kPointsPerGather = points_per_gather(kPoints, kGroupSize, kCornersPerLane);
  // The corner cache holds the points of one round: as few as give every lane a point and fill a gather. Shared memory
  // is taken out of the L1 cache, which the values need.
  static constexpr int kCachedPoints = (kPointsPerGather + kGroupSize - 1) / kGroupSize * kGroupSize;
  // A loop over a known number of points is unrolled in full, which lets the compiler load each logit only once.
  static constexpr int kPointUnroll = kPoints == kDynamic ? 1 : kPoints;
  // FP32 gathers are kept apart by a loop, over the gathers or else over the rounds. They have so little arithmetic for
  // each load that ptxas would overlap them until it ran out of registers.
  static constexpr int kGatherUnroll = sizeof(T) == 2 ? kPointUnroll : 1;
  static constexpr int kRoundUnroll = sizeof(T) == 2 || kCachedPoints > kPointsPerGather ? kPointUnroll : 1;

  static_assert(kCachedPoints % kPointsPerGather == 0 || kPointsPerGather == kPoints,
                "a gather must not read past the end of the corner cache");
  static_assert(kWarpSize % kGroupSize == 0, "a group must not straddle warps");
  static_assert(DETRT_MAX_POINTS % kGroupSize == 0, "lanes past the last point must stay within the tables of points");
  static_assert(!kTiled || kQueriesPerBlock % kTileWidth == 0, "a tile must consist of whole rows");

  static __device__ __forceinline__ uint32_t channels(const Arguments& arguments) {
    return kChannels == kDynamic ? arguments.channels : kChannels;
  }
  static __device__ __forceinline__ uint32_t points(const Arguments& arguments) {
    return kPoints == kDynamic ? arguments.points : kPoints;
  }
};

// Identifies the work of one thread.
struct ThreadCoordinates {
  uint32_t query_row;  // image * queries + query
  uint32_t head;
  uint32_t lane;  // The thread's index within its group.
};

// The query that a group works on. Every lane of a warp must reach each shuffle and barrier, so a group that falls past
// the last query, or past the edge of a level, cannot return early. It repeats a valid query and stores nothing.
struct GroupQuery {
  uint32_t index;  // The query's index within its image.
  bool is_padding;
};

template <typename Traits>
__device__ __forceinline__ GroupQuery find_query(const Arguments& arguments, uint32_t group) {
  if constexpr (Traits::kTiled) {
    uint32_t level = 0;
    while (blockIdx.x >= arguments.level_tiles[level].end_tile) ++level;
    const LevelTiles& tiles = arguments.level_tiles[level];
    const uint32_t tile = blockIdx.x - tiles.first_tile;
    const uint32_t x = tile % tiles.tiles_per_row * kTileWidth + group % kTileWidth;
    const uint32_t y = tile / tiles.tiles_per_row * (Traits::kQueriesPerBlock / kTileWidth) + group / kTileWidth;
    return {tiles.first_query + min(y, tiles.height - 1) * tiles.width + min(x, tiles.width - 1),
            x >= tiles.width || y >= tiles.height};
  } else {
    const uint32_t query = blockIdx.x * Traits::kQueriesPerBlock + group;
    return {min(query, arguments.queries - 1), query >= arguments.queries};
  }
}

}  // namespace detrt
