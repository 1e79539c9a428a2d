# It calls the C interface, and leaves the choice of the GPU's or the CPU's to the executable.
add_library(detrt_cases STATIC call.cpp catalog.cpp inputs.cpp reference.cpp)
target_include_directories(detrt_cases PUBLIC .. "${PROJECT_SOURCE_DIR}/plugin")
target_include_directories(detrt_cases SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
