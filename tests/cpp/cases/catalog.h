// The cases that every kernel has to pass, on the CPU harness and on a GPU. Their names are unique.
#pragma once

#include <vector>

#include "cases/case.h"

namespace detrt::cases {

// Every variant in both forms and types, under each hard condition, and then seeded mixtures of them all.
std::vector<Case> small_cases();

// The sizes of real detectors.
std::vector<Case> model_cases();

// Tensors of more than 2^31 elements. A case takes up to 10 GiB of address space, and touches a few pages.
std::vector<Case> huge_cases();

}  // namespace detrt::cases
