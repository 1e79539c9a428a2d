// Picks the kernel variant for a problem and launches it.
#pragma once

#include "kernels/problem.h"

namespace detrt {

// Takes a checked problem that is not empty, and returns the name of the variant. Throws Error if CUDA refuses.
const char* launch(Form form, const detrt_problem& problem, const Tensors& tensors, void* stream);

}  // namespace detrt
