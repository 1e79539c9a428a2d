# libFuzzer needs clang, and a CMake project has one C++ compiler, so custom commands compile the fuzzer.
if(NOT TensorRTHeaders_FOUND)
  detrt_skip_test(detrt_fields_fuzzer "TensorRT's headers: set TENSORRT_ROOT")
  return()
endif()

set(flags -std=c++17 -O1 -g1 -Wall -Wextra -fsanitize=fuzzer ${sanitizers})
find_program(DETRT_CLANG clang++ DOC "The compiler of the fuzzer")
if(DETRT_CLANG)
  # Distributions package libFuzzer apart from clang.
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/probe.cpp"
    "extern \"C\" int LLVMFuzzerTestOneInput(const unsigned char*, unsigned long) { return 0; }\n")
  execute_process(COMMAND "${DETRT_CLANG}" ${flags} probe.cpp -o probe
    WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" RESULT_VARIABLE probe_failed OUTPUT_QUIET ERROR_QUIET)
endif()
if(NOT DETRT_CLANG OR probe_failed)
  detrt_skip_test(detrt_fields_fuzzer "clang++ with libFuzzer: apt-get install clang libclang-rt-dev")
  return()
endif()

get_target_property(adapter_sources detrt_adapter_sources INTERFACE_SOURCES)
get_target_property(system_includes TensorRT::headers INTERFACE_INCLUDE_DIRECTORIES)
list(TRANSFORM system_includes PREPEND -isystem)
set(tests "${PROJECT_SOURCE_DIR}/tests/cpp")
set(plugin "${PROJECT_SOURCE_DIR}/plugin")
set(objects "")
foreach(source IN LISTS adapter_sources
    ITEMS "${plugin}/kernels/problem.cpp" "${tests}/fields.cpp" "${tests}/fuzz/fields_fuzzer.cpp")
  cmake_path(GET source STEM name)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
  add_custom_command(OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM
    COMMAND "${DETRT_CLANG}" ${flags} ${system_includes} "-I${plugin}" "-I${tests}" "-D${samples_definition}"
      -MD -MF "${object}.d" -c "${source}" -o "${object}")
  list(APPEND objects "${object}")
endforeach()

# The fuzzer launches nothing, but the adapter links to the C interface.
set(fuzzer "${PROJECT_BINARY_DIR}/detrt_fields_fuzzer")
add_custom_command(OUTPUT "${fuzzer}" DEPENDS ${objects} detrt_kernels_cpu VERBATIM
  COMMAND "${DETRT_CLANG}" ${flags} ${objects} $<TARGET_FILE:detrt_kernels_cpu>
    "-Wl,-rpath,$<TARGET_FILE_DIR:detrt_kernels_cpu>" -o "${fuzzer}")
add_custom_target(detrt_fuzzer ALL DEPENDS "${fuzzer}")

# Closing stderr hides the adapter's refusals. libFuzzer and the sanitizers still report.
add_test(NAME detrt_fields_fuzzer COMMAND "${fuzzer}" -seed=1 -runs=30000 -close_fd_mask=2)
