// One call of the C interface, with its tensors laid out in the memory that the kernel reads.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cases/inputs.h"

namespace detrt::cases {

// The host's memory or a GPU's. Both functions throw if they fail.
struct Memory {
  std::shared_ptr<char> (*allocate)(size_t bytes);
  void (*copy)(void* to, const void* from, size_t bytes);
};

class Call {
 public:
  // `inputs` must outlive the call.
  Call(const Inputs& inputs, const Memory& memory);

  detrt_status launch(void* stream = nullptr) const;

  // Fills the output with a number that no case gives, so that an element left unwritten shows.
  void spoil_output() const;
  Matrix output() const;

  // Describes how the variant that last ran or the output is wrong, or returns "".
  std::string find_fault() const;

  detrt_problem problem;
  Tensors tensors{};

 private:
  char* place(const Matrix& matrix, int64_t shift, int64_t gap = 0);
  Matrix spoiled_output() const;

  const Inputs& inputs_;
  Memory memory_;
  std::vector<std::shared_ptr<char>> allocations_;
};

}  // namespace detrt::cases
