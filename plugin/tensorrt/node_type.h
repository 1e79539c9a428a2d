// The names under which TensorRT knows the two node types.
#pragma once

#include "kernels/problem.h"

namespace detrt {

constexpr const char* kPluginVersion = "1";
constexpr const char* kPluginNamespace = "";

constexpr const char* node_type(Form form) {
  return form == Form::kFused ? "MSDeformableAttention" : "MSDeformableSampling";
}

}  // namespace detrt
