// One call of the operator, and the checks that make it safe to launch.
#pragma once

#include <cstdint>

#include "kernels/detrt_kernels.h"

namespace detrt {

enum class Form {
  kFused,  // MSDeformableAttention
  kPlain,  // MSDeformableSampling
};

struct Tensors {
  const void* value;
  const void* positions;   // Offsets in the fused form, locations in the plain one.
  const void* weights;     // Logits in the fused form.
  const float* reference;  // The fused form only.
  void* output;
};

inline int64_t element_size(int64_t dtype) {
  return dtype == DETRT_FLOAT16 ? 2 : 4;
}

inline bool is_empty(const detrt_problem& problem) {
  return problem.batch == 0 || problem.queries == 0;
}

// Calls the C interface's function for this form.
inline detrt_status run(Form form, const detrt_problem& problem, const Tensors& tensors, void* stream) {
  const auto& [value, positions, weights, reference, output] = tensors;
  if (form == Form::kFused) return detrt_attention(&problem, value, positions, weights, reference, output, stream);
  return detrt_sampling(&problem, value, static_cast<const float*>(positions), weights, output, stream);
}

// Each check throws Error, and assumes that the ones above it have passed.

// What a node's attributes fix: heads, channels, the tables and the columns.
void check_attributes(Form form, const detrt_problem& problem);

// What its inputs fix: the type, the batch, tokens, queries, strides and the reference's shape.
void check_shapes(Form form, const detrt_problem& problem);

// The pointers of a problem that is not empty.
void check_tensors(Form form, const detrt_problem& problem, const Tensors& tensors);

}  // namespace detrt
