# The kernels come from the library that users load. As a CUDA source, the check gets a CUDA runtime of its own.
add_executable(detrt_gpu_check gpu_check.cu)
target_link_libraries(detrt_gpu_check PRIVATE detrt_cases detrt_kernels)
