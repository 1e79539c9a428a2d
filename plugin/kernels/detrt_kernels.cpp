#include "kernels/detrt_kernels.h"

#include <cstdio>

#include "kernels/error.h"
#include "kernels/launch.h"
#include "kernels/problem.h"

namespace detrt {
namespace {

thread_local char last_error[512];
thread_local const char* last_variant = "";

detrt_status fail(detrt_status status, const char* cause) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", cause);
  return status;
}

detrt_status check_and_launch(Form form, const detrt_problem* problem, const Tensors& tensors, void* stream) noexcept {
  last_error[0] = '\0';
  last_variant = "";
  try {
    require(problem != nullptr, "problem is null");
    check_attributes(form, *problem);
    check_shapes(form, *problem);
    if (is_empty(*problem)) return DETRT_SUCCESS;
    check_tensors(form, *problem, tensors);
    last_variant = launch(form, *problem, tensors, stream);
    return DETRT_SUCCESS;
  } catch (const Error& error) {
    return fail(error.status(), error.what());
  } catch (const std::exception& error) {
    return fail(DETRT_LAUNCH_FAILED, error.what());
  }
}

}  // namespace
}  // namespace detrt

detrt_status detrt_attention(const detrt_problem* problem, const void* value, const void* offsets, const void* logits,
                             const float* reference, void* output, void* stream) {
  return detrt::check_and_launch(detrt::Form::kFused, problem, {value, offsets, logits, reference, output}, stream);
}

detrt_status detrt_sampling(const detrt_problem* problem, const void* value, const float* locations,
                            const void* weights, void* output, void* stream) {
  return detrt::check_and_launch(detrt::Form::kPlain, problem, {value, locations, weights, nullptr, output}, stream);
}

const char* detrt_last_error(void) {
  return detrt::last_error;
}

const char* detrt_last_variant(void) {
  return detrt::last_variant;
}
