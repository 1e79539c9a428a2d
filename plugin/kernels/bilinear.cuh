// Bilinear interpolation: finds the four pixels around a sampling point, called its corners, and their weights.
#pragma once

#include "kernels/point_loader.cuh"

namespace detrt {

// The corners of one point, in the order top left, top right, bottom left, bottom right.
struct Corners {
  AlignedVector<uint32_t, 4> tokens;  // A corner outside the level gets token 0, which is always safe to load.
  AlignedVector<float, 4> weights;    // Each is the bilinear weight times the point's attention weight.
  // Has inside_bit(corner) set for each corner inside the level. A weight of zero could not replace this mask, because
  // the value that is loaded for an outside corner may be infinite, and 0 * inf is NaN.
  uint32_t inside_mask;
};

// The mask starts at bit 1, because ptxas can turn all the bits above bit 0 into predicates with a single instruction.
__device__ __forceinline__ uint32_t inside_bit(uint32_t corner) {
  return 2u << corner;
}

// The two pixels between which a location lies along one axis.
struct AxisNeighbours {
  uint32_t lower;  // A negative index wraps around to a large one, so a single comparison tests both borders.
  float weight[2];
  bool inside[2];
};

// `size` and `size_float` both hold the level's width, or both its height.
__device__ __forceinline__ AxisNeighbours find_neighbours(float location, uint32_t size, float size_float) {
  // fmaxf turns NaN into -2, which is outside. A huge coordinate stays outside too, because the conversion saturates.
  const float pixel = fmaxf(fmaf(location, size_float, -0.5f), -2.0f);
  const uint32_t lower = __float2int_rd(pixel);
  const float fraction = pixel - floorf(pixel);
  return {lower, {1.0f - fraction, fraction}, {lower < size, lower + 1 < size}};
}

__device__ __forceinline__ Corners find_corners(const SamplingPoint& point, const LevelInfo& info) {
  const AxisNeighbours columns = find_neighbours(point.x, info.width, info.width_float);
  const AxisNeighbours rows = find_neighbours(point.y, info.height, info.height_float);
  const uint32_t top_left = info.start + rows.lower * info.width + columns.lower;
  Corners corners{};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int row = corner / 2, column = corner % 2;
    const bool inside = rows.inside[row] && columns.inside[column];
    corners.tokens.data[corner] = inside ? top_left + row * info.width + column : 0;
    corners.weights.data[corner] = point.weight * rows.weight[row] * columns.weight[column];
    if (inside) corners.inside_mask |= inside_bit(corner);
  }
  return corners;
}

}  // namespace detrt
