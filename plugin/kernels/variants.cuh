// The variants that are compiled, and the rule that picks one.
#pragma once

#include "kernels/kernel.cuh"

namespace detrt {

struct Variant {
  const char* name;
  int64_t channels, points;  // Either may be kAny.
  detrt_schedule schedule;
  void (*kernel)(Arguments);
  uint32_t block_threads, block_queries;
};

template <Form kForm, typename T, int kChannels, int kPoints = kAny, detrt_schedule kSchedule = DETRT_SCHEDULE_ROWS>
constexpr Variant variant(const char* name) {
  using L = Layout<T, kChannels, kPoints, kSchedule>;
  return {name, kChannels, kPoints, kSchedule, deformable_attention<kForm, L>, L::kBlockThreads, L::kBlockQueries};
}

// The first of the wanted schedule that fits, else the first by rows. The last one fits everything.
template <Form kForm, typename T>
const Variant& find_variant(const detrt_problem& problem, bool vector_aligned, int64_t schedule) {
  static const Variant variants[] = {
      variant<kForm, T, 32, 12, DETRT_SCHEDULE_SPLIT>("d32p12_split"),
      variant<kForm, T, 32, 16, DETRT_SCHEDULE_SPLIT>("d32p16_split"),
      variant<kForm, T, 16, 12, DETRT_SCHEDULE_SPLIT>("d16p12_split"),
      variant<kForm, T, 32, 16, DETRT_SCHEDULE_TILED>("d32p16_tiled"),
      variant<kForm, T, 32, 12>("d32p12"),  // RT-DETR and D-FINE
      variant<kForm, T, 32, 16>("d32p16"),  // Deformable DETR and its descendants
      variant<kForm, T, 16, 12>("d16p12"),  // D-FINE-N
      variant<kForm, T, 16, 2>("d16p2"),    // RF-DETR
      variant<kForm, T, 16>("d16"),
      variant<kForm, T, 32>("d32"),
      variant<kForm, T, 64>("d64"),
      variant<kForm, T, kAny>("general"),
  };
  const auto fits = [&](const Variant& candidate) {
    return (candidate.schedule == schedule || candidate.schedule == DETRT_SCHEDULE_ROWS) &&
           (candidate.channels == kAny || (vector_aligned && candidate.channels == problem.channels)) &&
           (candidate.points == kAny || candidate.points == problem.points);
  };
  const Variant* found = variants;
  while (!fits(*found)) ++found;
  return *found;
}

// Whether the queries can be the levels' pixels in order, as an encoder's are. Tiles then cover each query once.
inline bool has_query_per_pixel(const detrt_problem& problem) {
  int64_t pixels = 0;
  for (int level = 0; level < problem.levels; ++level) {
    pixels += int64_t{problem.level_shapes[2 * level]} * problem.level_shapes[2 * level + 1];
  }
  return pixels == problem.queries;
}

// A multiprocessor has four schedulers. With little more than a warp for each, nothing hides a warp's waits for
// memory, and splitting pays for its extra instructions. The figure is reasoned, not timed.
constexpr int64_t kIdleWarpsPerMultiprocessor = 6;

inline int64_t choose_schedule(const detrt_problem& problem, int multiprocessors) {
  const bool tileable = has_query_per_pixel(problem);
  if (problem.schedule == DETRT_SCHEDULE_TILED && !tileable) return DETRT_SCHEDULE_ROWS;
  if (problem.schedule != DETRT_SCHEDULE_AUTO) return problem.schedule;
  const int64_t idle_bytes = kIdleWarpsPerMultiprocessor * multiprocessors * kWarpLanes * kVectorBytes;
  const int64_t row_bytes = problem.heads * problem.channels * element_size(problem.dtype);
  if (problem.batch * problem.queries * row_bytes <= idle_bytes) return DETRT_SCHEDULE_SPLIT;
  return tileable ? DETRT_SCHEDULE_TILED : DETRT_SCHEDULE_ROWS;
}

}  // namespace detrt
