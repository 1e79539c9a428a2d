#include "kernels/launch.h"

#include <cuda_runtime_api.h>

#include "kernels/arguments.h"
#include "kernels/error.h"
#include "kernels/kernel.cuh"

namespace detrt {
namespace {

struct Variant {
  const char* name;
  void (*kernel)(Arguments);
  uint32_t block_queries;
};

template <Form kForm, typename T, int kChannels, int kPoints = kAny>
Variant variant(const char* name) {
  using L = Layout<T, kChannels, kPoints>;
  return {name, deformable_attention<kForm, L>, L::kBlockQueries};
}

// Whether every head of every token, and of the output, starts on a 16-byte boundary if the head's size allows it.
bool is_vector_aligned(const Arguments& arguments) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(arguments.value) | reinterpret_cast<uintptr_t>(arguments.output);
  return (bits | arguments.value_stride) % kVectorBytes == 0;
}

template <Form kForm, typename T>
Variant choose_variant(const Arguments& arguments) {
  if (is_vector_aligned(arguments)) {
    if (arguments.channels == 32 && arguments.points == 12) return variant<kForm, T, 32, 12>("d32p12");
    if (arguments.channels == 16) return variant<kForm, T, 16>("d16");
    if (arguments.channels == 32) return variant<kForm, T, 32>("d32");
    if (arguments.channels == 64) return variant<kForm, T, 64>("d64");
  }
  return variant<kForm, T, kAny>("general");
}

template <typename T>
Variant choose_variant(Form form, const Arguments& arguments) {
  return form == Form::kFused ? choose_variant<Form::kFused, T>(arguments) : choose_variant<Form::kPlain, T>(arguments);
}

Arguments make_arguments(Form form, const detrt_problem& problem, const Tensors& tensors) {
  const bool fused = form == Form::kFused;
  const int64_t size = element_size(problem.dtype);
  const int64_t points = problem.heads * problem.points;
  const auto from_column = [&](const void* tensor, int64_t column) {
    return static_cast<const char*>(tensor) + column * size;
  };
  Arguments arguments{};
  arguments.value = from_column(tensors.value, problem.value_column);
  arguments.positions = from_column(tensors.positions, fused ? problem.offsets_column : 0);
  arguments.weights = from_column(tensors.weights, fused ? problem.logits_column : 0);
  arguments.reference = reinterpret_cast<const char*>(tensors.reference);
  arguments.output = static_cast<char*>(tensors.output);
  arguments.value_stride = problem.value_stride * size;
  arguments.positions_stride = fused ? problem.offsets_stride * size : 2 * points * sizeof(float);
  arguments.weights_stride = (fused ? problem.logits_stride : points) * size;
  arguments.reference_stride = fused ? problem.reference_levels * problem.reference_size * sizeof(float) : 0;
  arguments.output_stride = problem.heads * problem.channels * size;
  arguments.tokens = problem.tokens;
  arguments.queries = problem.queries;
  arguments.channels = problem.channels;
  arguments.points = problem.points;
  arguments.reference_has_size = fused && problem.reference_size == 4;
  for (int index = 0; index < problem.points; ++index) {
    const int level = problem.point_levels[index];
    Point& point = arguments.table[index];
    point.height = problem.level_shapes[2 * level];
    point.width = problem.level_shapes[2 * level + 1];
    point.first_token = problem.level_starts[level];
    if (fused) {
      point.scale_x = problem.point_scales[2 * index];
      point.scale_y = problem.point_scales[2 * index + 1];
      point.reference_column = problem.reference_levels == 1 ? 0 : level * problem.reference_size;
    }
  }
  return arguments;
}

}  // namespace

const char* launch(Form form, const detrt_problem& problem, const Tensors& tensors, void* stream) {
  Arguments arguments = make_arguments(form, problem, tensors);
  const Variant chosen =
      problem.dtype == DETRT_FLOAT16 ? choose_variant<__half>(form, arguments) : choose_variant<float>(form, arguments);
  const dim3 grid((arguments.queries + chosen.block_queries - 1) / chosen.block_queries, problem.heads, problem.batch);
  void* parameters[] = {&arguments};
  const cudaError_t status = cudaLaunchKernel(reinterpret_cast<const void*>(chosen.kernel), grid, dim3(kBlockThreads),
                                              parameters, 0, static_cast<cudaStream_t>(stream));
  if (status != cudaSuccess) {
    throw Error(DETRT_LAUNCH_FAILED, concat("CUDA refused the kernel's launch: ", cudaGetErrorString(status)));
  }
  return chosen.name;
}

}  // namespace detrt
