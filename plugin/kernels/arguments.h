// What every kernel variant receives, by value, so that a launch needs no device memory of its own.
#pragma once

#include <cstdint>

#include "kernels/detrt_kernels.h"

namespace detrt {

// A point with the facts of its level. One flat table of these covers any split of the points among levels.
struct alignas(8) Point {
  float scale_x, scale_y;
  uint32_t width, height;    // Zero in the entries past the last point, which makes all their corners outside.
  float extent_x, extent_y;  // The same as floats.
  uint32_t first_token;
  uint32_t reference_column;
};

// The tiles that cover one level, where there is a query for each token.
struct Tiling {
  uint32_t first_tile, end_tile, tiles_across;
  uint32_t first_query, width, height;
};

// Pointers are already moved to the first column read. Strides are in bytes, from one token or query to the next.
struct Arguments {
  const char* value;
  const char* positions;
  const char* weights;
  const char* reference;
  char* output;
  uint32_t value_stride, positions_stride, weights_stride, reference_stride, output_stride;
  uint32_t tokens, queries, channels, points;
  bool reference_has_size;
  Point table[DETRT_MAX_POINTS];
  Tiling tilings[DETRT_MAX_LEVELS];  // The tiled variants only.
};

}  // namespace detrt
