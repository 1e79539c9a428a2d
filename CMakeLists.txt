cmake_minimum_required(VERSION 3.22)
project(detrt LANGUAGES CXX)

option(DETRT_BUILD_TESTS "Build the CPU tests and libdetrt_kernels_cpu.so" OFF)
option(DETRT_BUILD_FUZZER "With the tests, build detrt_fields_fuzzer where clang and TensorRT's headers exist" ON)
option(DETRT_BUILD_GPU_CHECK "Build detrt_gpu_check" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/plugin/cmake")
include(EnableCuda)
find_package(TensorRTHeaders)
set(DETRT_TENSORRT_VERSION "${TensorRTHeaders_VERSION}" CACHE INTERNAL "What the plugin is compiled for, if anything")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--threads=0;-Xcompiler=-Wall,-Wextra;-Xptxas=--warn-on-local-memory-usage,--warn-on-spills>")

if(DETRT_BUILD_TESTS AND CMAKE_BUILD_TYPE STREQUAL "Release")
  # A kernel that spills or uses local memory fails the tests' build, and only warns a user.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warning-as-error>")
endif()

add_subdirectory(plugin)

if(DETRT_BUILD_TESTS OR DETRT_BUILD_GPU_CHECK)
  add_subdirectory(tests/cpp/cases)
endif()
if(DETRT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(DETRT_BUILD_GPU_CHECK)
  add_subdirectory(tests/gpu)
endif()
