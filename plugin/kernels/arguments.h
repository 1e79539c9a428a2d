// The kernel's parameters. They are passed by value, tables included, so a launch needs no device memory of its own.
#pragma once

#include <cstdint>

#include "kernels/detrt_kernels.h"

namespace detrt {

// The constants of one level, which are the same for every query and head.
struct alignas(8) LevelInfo {
  uint32_t width, height;           // The level's size in pixels.
  float width_float, height_float;  // The same size, converted on the host.
  uint32_t start;                   // The level's first token.
};

// The factors of one point's offset, from point_scales.
struct alignas(8) PointScale {
  float x, y;
};

// The points past the last one are padding, and belong to this level. Its size is zero, so their corners lie outside.
constexpr uint32_t kPaddingLevel = DETRT_MAX_LEVELS;
constexpr uint32_t kBitsPerLevel = 4;
constexpr uint32_t kLevelsPerWord = 64 / kBitsPerLevel;

// The tiles that cover one level, for problems that have one query for each pixel.
struct LevelTiles {
  uint32_t first_tile, end_tile, tiles_per_row;
  uint32_t first_query, width, height;
};

// Each pointer already points at the first column that the kernel reads. Each stride is the number of bytes from one
// token or query to the next.
struct Arguments {
  const char* value;
  const char* positions;  // Offsets in the fused form, and locations in the plain form.
  const char* weights;    // Logits in the fused form, and attention weights in the plain form.
  const char* reference;
  char* output;
  uint32_t value_stride, positions_stride, weights_stride, reference_stride, output_stride;
  uint32_t tokens, queries, channels, points;
  uint32_t reference_level_stride;  // The bytes from one level's box to the next, or 0 if the levels share one.
  bool reference_has_size;          // True for boxes (x, y, w, h), and false for points (x, y).
  // The parameters are in constant memory, which serves the lanes of a warp one address at a time. So the points'
  // levels are packed into words that many lanes share, and a lane finds its level and its box without waiting.
  uint64_t point_levels[DETRT_MAX_POINTS / kLevelsPerWord];
  PointScale point_scales[DETRT_MAX_POINTS];  // Only the fused form reads this.
  LevelInfo levels[kPaddingLevel + 1];
  LevelTiles level_tiles[DETRT_MAX_LEVELS];  // Only the tiled variants read this.
};

}  // namespace detrt
