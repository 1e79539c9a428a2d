// Tells the user why something failed, since TensorRT's interfaces return only a null or a number.
#pragma once

#include <NvInferRuntime.h>

#include <exception>

namespace detrt {

// Errors go to the logger that `finder` finds, and to stderr while there is none.
void set_logger_finder(nvinfer1::ILoggerFinder* finder) noexcept;

void log_error(const char* subject, const char* cause) noexcept;

// Runs `action`, and logs what it throws. Returns TensorRT's status: 0 for success.
template <typename Action>
int32_t guarded(const char* subject, Action action) noexcept {
  try {
    action();
    return 0;
  } catch (const std::exception& error) {
    log_error(subject, error.what());
    return -1;
  }
}

}  // namespace detrt
