// Finds the TensorRT that hosts the plugin, which links none and may not see its symbols: Python loads it locally.
#pragma once

#include <NvInferRuntime.h>

#include <optional>
#include <string>
#include <vector>

namespace detrt {

// A TensorRT library in this process. Once found, it stays loaded.
struct HostLibrary {
  std::string path;
  int32_t major_version;
  nvinfer1::IPluginRegistry* (*global_registry)();

  bool is_rtx() const { return path.find("libtensorrt_rtx.") != std::string::npos; }

  // The logger's and the registry's virtual tables differ between majors: touch neither unless this holds.
  bool is_compatible() const { return !is_rtx() && major_version == NV_TENSORRT_MAJOR; }
};

// The full, lean and dispatch runtimes that are loaded. If there is none, it loads the one that the dynamic linker
// would have, had the plugin been linked against TensorRT.
std::vector<HostLibrary> find_host_libraries();

// The TensorRT library that holds this code address, if one does.
std::optional<HostLibrary> host_library_at(const void* address);

}  // namespace detrt
