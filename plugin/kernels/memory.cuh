// Addresses, loads and the conversions of elements.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace detrt {

// Elements that move in one load or store.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T at[kCount];
};

__device__ __forceinline__ float to_float(float x) {
  return x;
}
__device__ __forceinline__ float to_float(__half x) {
  return __half2float(x);
}
__device__ __forceinline__ void assign(float& to, float x) {
  to = x;
}
__device__ __forceinline__ void assign(__half& to, float x) {
  to = __float2half_rn(x);
}

// The address of a column in a row. Sizes below 2^32 multiply into a 64-bit offset with one instruction.
template <typename T, typename Byte>
__device__ __forceinline__ T* address(Byte* tensor, uint32_t row, uint32_t stride, uint32_t column = 0) {
  return reinterpret_cast<T*>(tensor + uint64_t{row} * stride) + column;
}

// Keeps a finished address in registers. Left alone, the compiler takes it apart and adds it up again at every load.
template <typename T>
__device__ __forceinline__ const T* pinned(const T* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// Keeps a stride 32 bits wide up to here. Widened once for the whole kernel, it costs an addition at every load.
__device__ __forceinline__ uint32_t pinned(uint32_t stride) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(stride));
#endif
  return stride;
}

}  // namespace detrt
