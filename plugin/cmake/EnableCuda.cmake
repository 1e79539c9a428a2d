# Finds nvcc, enables the CUDA language, and chooses the architectures unless the user has.

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  # JetPack leaves nvcc off the PATH.
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER)
    message(FATAL_ERROR "nvcc was not found. Install the CUDA toolkit, or set CMAKE_CUDA_COMPILER.")
  endif()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(choose_architectures TRUE)
endif()

enable_language(CUDA)

if(choose_architectures)
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  set(architectures "")
  foreach(architecture 75 80 86 87 89 90 100 110 120)
    if(architecture IN_LIST known)
      list(APPEND architectures ${architecture}-real)
      set(newest ${architecture})
    endif()
  endforeach()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest}-virtual CACHE STRING "CUDA architectures" FORCE)
endif()
message(STATUS "detrt: CUDA architectures: ${CMAKE_CUDA_ARCHITECTURES}")
