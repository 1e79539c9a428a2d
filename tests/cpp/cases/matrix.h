// A tensor on the host, as rows of FP16 or FP32 elements. All axes but the last are folded into the rows.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/problem.h"

namespace detrt::cases {

class Matrix {
 public:
  Matrix() = default;
  Matrix(int64_t dtype, int64_t rows, int64_t columns, double fill)
      : dtype_(dtype), rows_(rows), columns_(columns), bytes_(rows * row_bytes()) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) set(row, column, fill);
    }
  }

  int64_t dtype() const { return dtype_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t row_bytes() const { return columns_ * element_size(dtype_); }
  const std::vector<char>& bytes() const { return bytes_; }
  char* data() { return bytes_.data(); }

  double get(int64_t row, int64_t column) const {
    return dtype_ == DETRT_FLOAT16 ? __half2float(load<__half>(row, column)) : load<float>(row, column);
  }

  // Rounds to the matrix's type.
  void set(int64_t row, int64_t column, double value) {
    const float single = static_cast<float>(value);
    const __half half = __float2half_rn(single);
    const void* element = dtype_ == DETRT_FLOAT16 ? static_cast<const void*>(&half) : &single;
    std::memcpy(&bytes_.at(offset(row, column)), element, element_size(dtype_));
  }

 private:
  int64_t offset(int64_t row, int64_t column) const { return row * row_bytes() + column * element_size(dtype_); }

  template <typename T>
  T load(int64_t row, int64_t column) const {
    T element;
    std::memcpy(static_cast<void*>(&element), &bytes_.at(offset(row, column)), sizeof element);
    return element;
  }

  int64_t dtype_ = DETRT_FLOAT32, rows_ = 0, columns_ = 0;
  std::vector<char> bytes_;
};

}  // namespace detrt::cases
