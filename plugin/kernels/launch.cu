#include "kernels/launch.h"

#include <cuda_runtime_api.h>

#include <cstring>

#include "kernels/arguments.h"
#include "kernels/error.h"
#include "kernels/variants.cuh"

namespace detrt {
namespace {

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) {
    throw Error(DETRT_LAUNCH_FAILED, concat("CUDA refused the kernel's launch: ", cudaGetErrorString(status)));
  }
}

int count_multiprocessors() {
  int device = 0, count = 0;
  check_cuda(cudaGetDevice(&device));
  check_cuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  return count;
}

// Returns the largest power of two, up to kMaxVectorBytes, that divides the address of the output and of every token.
uint32_t vector_alignment(const Arguments& arguments) {
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(arguments.value) | reinterpret_cast<uintptr_t>(arguments.output);
  return largest_vector_bytes(addresses | arguments.value_stride);
}

template <Form kForm>
const Variant& choose_variant(const detrt_problem& problem, const Arguments& arguments) {
  const auto find = problem.dtype == DETRT_FLOAT16 ? find_variant<kForm, __half> : find_variant<kForm, float>;
  return find(problem, vector_alignment(arguments), choose_schedule(problem, count_multiprocessors()));
}

uint32_t ceil_div(uint32_t count, uint32_t step) {
  return (count + step - 1) / step;
}

// Covers each level with tiles of kTileWidth x tile_height queries, and returns the number of tiles in all levels.
uint32_t fill_level_tiles(Arguments& arguments, const detrt_problem& problem, uint32_t tile_height) {
  uint32_t tiles = 0, queries = 0;
  for (int level = 0; level < problem.levels; ++level) {
    const uint32_t height = problem.level_shapes[2 * level], width = problem.level_shapes[2 * level + 1];
    const uint32_t tiles_per_row = ceil_div(width, kTileWidth);
    const uint32_t end_tile = tiles + tiles_per_row * ceil_div(height, tile_height);
    arguments.level_tiles[level] = {tiles, end_tile, tiles_per_row, queries, width, height};
    tiles = end_tile;
    queries += height * width;
  }
  return tiles;
}

Arguments make_arguments(Form form, const detrt_problem& problem, const Tensors& tensors) {
  const bool fused = form == Form::kFused;
  const int64_t element_bytes = element_size(problem.dtype);
  const int64_t points = problem.heads * problem.points;
  const auto from_column = [&](const void* tensor, int64_t column) {
    return static_cast<const char*>(tensor) + column * element_bytes;
  };
  Arguments arguments{};
  arguments.value = from_column(tensors.value, problem.value_column);
  arguments.positions = from_column(tensors.positions, fused ? problem.offsets_column : 0);
  arguments.weights = from_column(tensors.weights, fused ? problem.logits_column : 0);
  arguments.reference = reinterpret_cast<const char*>(tensors.reference);
  arguments.output = static_cast<char*>(tensors.output);
  arguments.value_stride = problem.value_stride * element_bytes;
  arguments.positions_stride = fused ? problem.offsets_stride * element_bytes : 2 * points * sizeof(float);
  arguments.weights_stride = (fused ? problem.logits_stride : points) * element_bytes;
  arguments.reference_stride = fused ? problem.reference_levels * problem.reference_size * sizeof(float) : 0;
  arguments.output_stride = problem.heads * problem.channels * element_bytes;
  arguments.tokens = problem.tokens;
  arguments.queries = problem.queries;
  arguments.channels = problem.channels;
  arguments.points = problem.points;
  arguments.reference_has_size = fused && problem.reference_size == 4;
  arguments.reference_level_stride = fused && problem.reference_levels > 1 ? problem.reference_size * sizeof(float) : 0;
  for (int level = 0; level < problem.levels; ++level) {
    LevelInfo& info = arguments.levels[level];
    info.height_float = info.height = problem.level_shapes[2 * level];
    info.width_float = info.width = problem.level_shapes[2 * level + 1];
    info.start = problem.level_starts[level];
  }
  for (int point = 0; point < DETRT_MAX_POINTS; ++point) {
    const uint64_t level = point < problem.points ? problem.point_levels[point] : kPaddingLevel;
    arguments.point_levels[point / kLevelsPerWord] |= level << (point % kLevelsPerWord * kBitsPerLevel);
  }
  if (fused) std::memcpy(arguments.point_scales, problem.point_scales, problem.points * sizeof(PointScale));
  return arguments;
}

}  // namespace

const char* launch(Form form, const detrt_problem& problem, const Tensors& tensors, void* stream) {
  Arguments arguments = make_arguments(form, problem, tensors);
  const Variant& variant = form == Form::kFused ? choose_variant<Form::kFused>(problem, arguments)
                                                : choose_variant<Form::kPlain>(problem, arguments);
  const uint32_t blocks = variant.schedule == DETRT_SCHEDULE_TILED
                              ? fill_level_tiles(arguments, problem, variant.queries_per_block / kTileWidth)
                              : ceil_div(arguments.queries, variant.queries_per_block);
  void* parameters[] = {&arguments};
  check_cuda(cudaLaunchKernel(reinterpret_cast<const void*>(variant.kernel), dim3(blocks, problem.heads, problem.batch),
                              dim3(variant.threads_per_block), parameters, 0, static_cast<cudaStream_t>(stream)));
  return variant.name;
}

}  // namespace detrt
