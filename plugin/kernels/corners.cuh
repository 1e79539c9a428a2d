// The four tokens around a point, and their bilinear weights.
#pragma once

#include "kernels/samples.cuh"

namespace detrt {

// The four corners of a point, row by row. One that is outside names token 0, which is always safe to load.
struct Corners {
  Pack<uint32_t, 4> tokens;
  Pack<float, 4> weights;
  uint32_t inside;  // A bit for each. A weight of zero would not do, as 0 * inf is NaN.
};

// Bit 0 is left out, since ptxas turns the others into predicates with one instruction for all.
__device__ __forceinline__ uint32_t inside_bit(uint32_t corner) {
  return 2u << corner;
}

// The two pixels that a location lies between along one axis.
struct Neighbours {
  uint32_t first;  // Wraps around below zero, so that one comparison tests both borders.
  float weight[2];
  bool inside[2];
};

__device__ __forceinline__ Neighbours find_neighbours(float location, uint32_t size, float extent) {
  // fmaxf sends NaN outside, and the conversion saturates.
  const float pixel = fmaxf(fmaf(location, extent, -0.5f), -2.0f);
  const uint32_t first = __float2int_rd(pixel);
  const float fraction = pixel - floorf(pixel);
  return {first, {1.0f - fraction, fraction}, {first < size, first + 1 < size}};
}

__device__ __forceinline__ Corners find_corners(const Sample& sample, const Point& point) {
  const Neighbours columns = find_neighbours(sample.x, point.width, point.extent_x);
  const Neighbours rows = find_neighbours(sample.y, point.height, point.extent_y);
  const uint32_t top_left = point.first_token + rows.first * point.width + columns.first;
  Corners corners{};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int row = corner / 2, column = corner % 2;
    const bool inside = rows.inside[row] && columns.inside[column];
    corners.tokens.at[corner] = inside ? top_left + row * point.width + column : 0;
    corners.weights.at[corner] = sample.weight * rows.weight[row] * columns.weight[column];
    if (inside) corners.inside |= inside_bit(corner);
  }
  return corners;
}

}  // namespace detrt
