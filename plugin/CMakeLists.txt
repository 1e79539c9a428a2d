# Exports what a version script names and nothing else, so that the static CUDA runtime stays private.
function(detrt_export_only target script)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}" "LINKER:--no-undefined")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

add_library(detrt_kernel_objects OBJECT kernels/detrt_kernels.cpp kernels/launch.cu kernels/problem.cpp)
target_include_directories(detrt_kernel_objects PUBLIC .)

add_library(detrt_kernels SHARED)
target_link_libraries(detrt_kernels PRIVATE detrt_kernel_objects)
detrt_export_only(detrt_kernels "${CMAKE_CURRENT_SOURCE_DIR}/kernels/exports.map")

if(NOT TensorRTHeaders_FOUND)
  message(STATUS "detrt: TensorRT's headers were not found, so libdetrt_plugin.so will not be built. "
    "Set TENSORRT_ROOT to the folder that holds include/NvInfer.h.")
  return()
endif()

add_library(detrt_plugin SHARED
  tensorrt/attributes.cpp tensorrt/creator.cpp tensorrt/entry_points.cpp tensorrt/host_library.cpp tensorrt/log.cpp
  tensorrt/plugin.cpp)
target_link_libraries(detrt_plugin PRIVATE detrt_kernel_objects TensorRT::headers ${CMAKE_DL_LIBS})
detrt_export_only(detrt_plugin "${CMAKE_CURRENT_SOURCE_DIR}/tensorrt/exports.map")
# TensorRT's registry keeps pointers to the creators after a dlclose, so the library must stay mapped.
target_link_options(detrt_plugin PRIVATE "LINKER:-z,nodelete")
