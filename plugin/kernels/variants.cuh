// The kernel variants that are compiled, and the heuristic that picks one for a problem.
#pragma once

#include "kernels/deformable_attention.cuh"

namespace detrt {

struct Variant {
  const char* name;
  int64_t channels, points;  // Either may be kDynamic.
  detrt_schedule schedule;
  void (*kernel)(Arguments);
  uint32_t threads_per_block, queries_per_block, vector_bytes;
  bool needs_shared_reference;
};

template <Form kForm, typename T, int kChannels, int kPoints = kDynamic, detrt_schedule kSchedule = DETRT_SCHEDULE_ROWS>
constexpr Variant make_variant(const char* name) {
  using Traits = Layout<T, kChannels, kPoints, kSchedule>;
  return {name,
          kChannels,
          kPoints,
          kSchedule,
          deformable_attention<kForm, Traits>,
          Traits::kThreadsPerBlock,
          Traits::kQueriesPerBlock,
          Traits::kVectorBytes,
          kForm == Form::kFused && Traits::kSharedReference};
}

// Returns the first variant that fits the problem and has the requested schedule. If there is none, it returns the
// first that fits and has the rows schedule. The search always ends, because "general" fits every problem.
template <Form kForm, typename T>
const Variant& find_variant(const detrt_problem& problem, uint32_t alignment, int64_t schedule) {
  static const Variant variants[] = {
      make_variant<kForm, T, 32, 12, DETRT_SCHEDULE_SPLIT>("d32p12_split"),
      make_variant<kForm, T, 32, 16, DETRT_SCHEDULE_SPLIT>("d32p16_split"),
      make_variant<kForm, T, 24, 12, DETRT_SCHEDULE_SPLIT>("d24p12_split"),
      make_variant<kForm, T, 16, 12, DETRT_SCHEDULE_SPLIT>("d16p12_split"),
      make_variant<kForm, T, 8, 6, DETRT_SCHEDULE_SPLIT>("d8p6_split"),
      make_variant<kForm, T, 32, 16, DETRT_SCHEDULE_TILED>("d32p16_tiled"),
      make_variant<kForm, T, 32, 12>("d32p12"),  // RT-DETR and D-FINE
      make_variant<kForm, T, 32, 16>("d32p16"),  // Deformable DETR and its descendants
      make_variant<kForm, T, 16, 12>("d16p12"),  // D-FINE-N
      make_variant<kForm, T, 16, 2>("d16p2"),    // RF-DETR
      make_variant<kForm, T, 28, 12>("d28p12"),  // DEIMv2-L
      make_variant<kForm, T, 24, 12>("d24p12"),  // DEIMv2-S
      make_variant<kForm, T, 14, 6>("d14p6"),    // DEIMv2 Pico
      make_variant<kForm, T, 12, 6>("d12p6"),    // DEIMv2 Femto
      make_variant<kForm, T, 8, 6>("d8p6"),      // DEIMv2 Atto
      make_variant<kForm, T, 16>("d16"),
      make_variant<kForm, T, 32>("d32"),
      make_variant<kForm, T, 64>("d64"),
      make_variant<kForm, T, kDynamic>("general"),
  };
  const auto fits = [&](const Variant& candidate) {
    return (candidate.schedule == schedule || candidate.schedule == DETRT_SCHEDULE_ROWS) &&
           (candidate.channels == kDynamic || candidate.channels == problem.channels) &&
           candidate.vector_bytes <= alignment &&
           (!candidate.needs_shared_reference || problem.reference_levels == 1) &&
           (candidate.points == kDynamic || candidate.points == problem.points);
  };
  const Variant* match = variants;
  while (!fits(*match)) ++match;
  return *match;
}

// Returns whether there are as many queries as pixels, as in an encoder. Only then do tiles over the levels cover every
// query exactly once. The result is right whatever the queries are, but tiling pays only if they are the pixels.
inline bool has_query_per_pixel(const detrt_problem& problem) {
  int64_t pixels = 0;
  for (int level = 0; level < problem.levels; ++level) {
    pixels += int64_t{problem.level_shapes[2 * level]} * problem.level_shapes[2 * level + 1];
  }
  return pixels == problem.queries;
}

// The split schedule is chosen if the rows schedule would give each multiprocessor at most this many warps. A
// multiprocessor has four warp schedulers. With little more than one warp each they cannot hide memory latency, so more
// warps are worth the split's extra instructions. This threshold has been timed only on an H200.
constexpr int64_t kMaxWarpsForSplit = 6;

inline int64_t choose_schedule(const detrt_problem& problem, int multiprocessors) {
  const bool tileable = has_query_per_pixel(problem);
  if (problem.schedule == DETRT_SCHEDULE_TILED && !tileable) return DETRT_SCHEDULE_ROWS;
  if (problem.schedule != DETRT_SCHEDULE_AUTO) return problem.schedule;
  // In the rows schedule, each lane writes up to kMaxVectorBytes of the output.
  const int64_t max_split_bytes = kMaxWarpsForSplit * multiprocessors * kWarpSize * kMaxVectorBytes;
  const int64_t row_bytes = problem.heads * problem.channels * element_size(problem.dtype);
  if (problem.batch * problem.queries * row_bytes <= max_split_bytes) return DETRT_SCHEDULE_SPLIT;
  return tileable ? DETRT_SCHEDULE_TILED : DETRT_SCHEDULE_ROWS;
}

}  // namespace detrt
