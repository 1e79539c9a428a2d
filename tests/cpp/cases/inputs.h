// The tables and tensors that a case's recipe and seed give.
#pragma once

#include <cstdint>
#include <vector>

#include "cases/case.h"
#include "cases/matrix.h"

namespace detrt::cases {

struct Inputs {
  explicit Inputs(const Case& from);

  // Its tables point into this object.
  detrt_problem problem() const;

  int32_t points() const { return static_cast<int32_t>(point_levels.size()); }
  int64_t rows() const { return int64_t{recipe.batch} * recipe.queries; }

  Case recipe;
  int32_t tokens = 0;
  std::vector<int32_t> level_shapes, level_starts, point_levels;
  std::vector<float> point_scales;
  Matrix value, positions, weights, reference;  // As in Tensors.
};

}  // namespace detrt::cases
