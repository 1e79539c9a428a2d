// The recipe for one test problem. The CPU tests and the GPU check run the same ones.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/problem.h"

namespace detrt::cases {

struct Level {
  int32_t height, width, points;
};

enum class Locations {
  kAround,     // Over the level and a margin around it.
  kBorders,    // On and beside the first and last pixels.
  kFar,        // Often so far out that a pixel index overflows.
  kNotFinite,  // Often NaN or inf.
};

// The input in which a few elements are NaN or inf.
enum class Poison { kNone, kValues, kWeights };

// The default is small and odd in every size that the fast variants leave free.
struct Case {
  std::string name;
  std::string variant;  // The kernel that must run it, or "" for any.
  uint32_t seed = 1;
  Form form = Form::kFused;
  int64_t dtype = DETRT_FLOAT32;
  detrt_schedule schedule = DETRT_SCHEDULE_ROWS;  // Fixed, so that the variant is the same on every GPU.
  int32_t batch = 2, queries = 5, heads = 3, channels = 32;
  std::vector<Level> levels{{7, 9, 4}, {4, 5, 4}, {2, 3, 4}};
  bool shuffled_points = false;  // The points of a level are not neighbours.
  bool reference_per_level = false;
  int32_t reference_size = 4;
  Locations locations = Locations::kAround;
  Poison poison = Poison::kNone;
  float logit_spread = 3;

  // What the operator must not read holds NaN.
  int32_t spare_tokens = 1;  // Before each level.
  int32_t value_column = 0, offsets_column = 0, logits_column = 0;
  int32_t spare_columns = 0;  // After the last one read.

  // Elements between the start of an allocation and its tensor.
  int32_t input_shift = 0, output_shift = 0;

  // Further columns, never touched, which make a tensor huge at little cost.
  int64_t value_gap = 0, query_gap = 0;
};

}  // namespace detrt::cases
