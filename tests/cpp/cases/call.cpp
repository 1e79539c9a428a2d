#include "cases/call.h"

#include "cases/reference.h"
#include "kernels/error.h"

namespace detrt::cases {

Call::Call(const Inputs& inputs, const Memory& memory) : problem(inputs.problem()), inputs_(inputs), memory_(memory) {
  const Case& recipe = inputs.recipe;
  tensors.value = place(inputs.value, recipe.input_shift, recipe.value_gap);
  tensors.positions = place(inputs.positions, recipe.input_shift, recipe.query_gap);
  tensors.weights = place(inputs.weights, recipe.input_shift, recipe.query_gap);
  tensors.reference = reinterpret_cast<const float*>(place(inputs.reference, recipe.input_shift));
  tensors.output = place(spoiled_output(), recipe.output_shift);
}

detrt_status Call::launch(void* stream) const {
  return run(inputs_.recipe.form, problem, tensors, stream);
}

void Call::spoil_output() const {
  const Matrix spoiled = spoiled_output();
  memory_.copy(tensors.output, spoiled.bytes().data(), spoiled.bytes().size());
}

Matrix Call::output() const {
  Matrix result = spoiled_output();
  memory_.copy(result.data(), tensors.output, result.bytes().size());
  return result;
}

std::string Call::find_fault() const {
  const std::string& variant = inputs_.recipe.variant;
  if (!variant.empty() && variant != detrt_last_variant()) {
    return concat("the variant was '", detrt_last_variant(), "', not '", variant, "'");
  }
  return find_mismatch(output(), reference_output(inputs_));
}

// Each tensor ends where its allocation does, so that a sanitizer sees a read past it.
char* Call::place(const Matrix& matrix, int64_t shift, int64_t gap) {
  if (matrix.bytes().empty()) return nullptr;
  const int64_t size = element_size(matrix.dtype());
  const int64_t pitch = matrix.row_bytes() + gap * size;
  char* start = allocations_.emplace_back(memory_.allocate(shift * size + matrix.rows() * pitch)).get() + shift * size;
  if (gap == 0) {
    memory_.copy(start, matrix.bytes().data(), matrix.bytes().size());
    return start;
  }
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    memory_.copy(start + row * pitch, &matrix.bytes()[row * matrix.row_bytes()], matrix.row_bytes());
  }
  return start;
}

Matrix Call::spoiled_output() const {
  const Case& recipe = inputs_.recipe;
  return Matrix(recipe.dtype, inputs_.rows(), recipe.heads * recipe.channels, 12345);
}

}  // namespace detrt::cases
