// The operator in FP64, written straight from docs/operator.md, and the comparison with it.
#pragma once

#include <string>
#include <vector>

#include "cases/inputs.h"

namespace detrt::cases {

// The output, row by row.
std::vector<double> reference_output(const Inputs& inputs);

// Describes how `actual` differs, or returns "". NaN agrees only with NaN, and inf only with itself.
std::string find_mismatch(const Matrix& actual, const std::vector<double>& expected);

}  // namespace detrt::cases
