// The CPU's side of cudaLaunchKernel: where a thread is in its grid, and what tests may see and set.
#pragma once

#include <cuda_runtime_api.h>

namespace detrt::harness {

uint3 thread_index();
uint3 block_index();

struct Launches {
  int count = 0;
  cudaStream_t last_stream = nullptr;
  cudaError_t next_error = cudaSuccess;  // Makes one launch fail.
  int multiprocessors = 8;               // As an Orin Nano has.
};

// Those of the calling thread.
Launches& launches();

}  // namespace detrt::harness
