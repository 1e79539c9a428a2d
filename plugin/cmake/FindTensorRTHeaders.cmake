# Finds TensorRT's headers under TENSORRT_ROOT or, if that is not set, in the system's folders.
# Defines TensorRTHeaders_FOUND, TensorRTHeaders_VERSION and the target TensorRT::headers, which links no library.

if(NOT TENSORRT_ROOT)
  set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}" CACHE PATH "The folder that holds TensorRT's include folder" FORCE)
endif()

if(TENSORRT_ROOT)
  set(where PATHS "${TENSORRT_ROOT}" NO_DEFAULT_PATH)
else()
  set(where PATHS /usr/local/tensorrt /opt/tensorrt)
endif()
find_path(TensorRTHeaders_INCLUDE_DIR NvInferVersion.h ${where}
  PATH_SUFFIXES include "include/${CMAKE_LIBRARY_ARCHITECTURE}" NO_CACHE)

if(TensorRTHeaders_INCLUDE_DIR)
  file(READ "${TensorRTHeaders_INCLUDE_DIR}/NvInferVersion.h" header)
  set(TensorRTHeaders_VERSION "")
  foreach(part MAJOR MINOR)
    # Later releases define NV_TENSORRT_MAJOR as another macro.
    if(NOT header MATCHES "#define (NV_TENSORRT_${part}|TRT_${part}_ENTERPRISE) +([0-9]+)")
      message(FATAL_ERROR "${TensorRTHeaders_INCLUDE_DIR}/NvInferVersion.h does not give a version of TensorRT. "
        "The plugin cannot be built for TensorRT-RTX.")
    endif()
    list(APPEND TensorRTHeaders_VERSION ${CMAKE_MATCH_2})
  endforeach()
  list(JOIN TensorRTHeaders_VERSION "." TensorRTHeaders_VERSION)
  if(TensorRTHeaders_VERSION VERSION_LESS 10.3)
    message(FATAL_ERROR "The headers in ${TensorRTHeaders_INCLUDE_DIR} are those of TensorRT "
      "${TensorRTHeaders_VERSION}. The plugin needs the IPluginV3 interface of TensorRT 10.3 or later "
      "(JetPack 6.1 or later).")
  endif()

  add_library(TensorRT::headers INTERFACE IMPORTED)
  target_include_directories(TensorRT::headers
    INTERFACE "${TensorRTHeaders_INCLUDE_DIR}" ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(TensorRTHeaders
  REQUIRED_VARS TensorRTHeaders_INCLUDE_DIR VERSION_VAR TensorRTHeaders_VERSION)
