#include "tensorrt/host_library.h"

#include <dlfcn.h>
#include <link.h>

#include <string_view>

namespace detrt {
namespace {

constexpr std::string_view kRuntimes[] = {"libnvinfer.so", "libnvinfer_lean.so", "libnvinfer_dispatch.so"};

std::optional<HostLibrary> open(const std::string& path, int flags) {
  void* handle = dlopen(path.c_str(), RTLD_LAZY | flags);
  if (handle == nullptr) return std::nullopt;
  const auto get_version = reinterpret_cast<int32_t (*)()>(dlsym(handle, "getInferLibVersion"));
  const auto get_registry = reinterpret_cast<nvinfer1::IPluginRegistry* (*)()>(dlsym(handle, "getPluginRegistry"));
  if (get_version == nullptr || get_registry == nullptr) {
    dlclose(handle);
    return std::nullopt;
  }
  const int32_t version = get_version();  // 8.6.1 is 8601, and 10.3.0 is 100300.
  return HostLibrary{path, version < 10000 ? version / 1000 : version / 10000, get_registry};
}

std::vector<std::string> loaded_runtimes() {
  const auto collect = [](dl_phdr_info* library, size_t, void* paths) {
    const std::string_view path = library->dlpi_name;
    const std::string_view file = path.substr(path.rfind('/') + 1);
    for (const std::string_view runtime : kRuntimes) {
      if (file.substr(0, runtime.size()) == runtime) static_cast<std::vector<std::string>*>(paths)->emplace_back(path);
    }
    return 0;
  };
  std::vector<std::string> paths;
  dl_iterate_phdr(collect, &paths);
  return paths;
}

}  // namespace

std::vector<HostLibrary> find_host_libraries() {
  std::vector<HostLibrary> hosts;
  for (const std::string& path : loaded_runtimes()) {
    if (const auto host = open(path, RTLD_NOLOAD)) hosts.push_back(*host);
  }
  if (!hosts.empty()) return hosts;
  for (const std::string_view runtime : kRuntimes) {
    if (const auto host = open(std::string(runtime) + "." + std::to_string(NV_TENSORRT_MAJOR), 0)) return {*host};
  }
  return {};
}

std::optional<HostLibrary> host_library_at(const void* address) {
  Dl_info library;
  if (dladdr(address, &library) == 0 || library.dli_fname == nullptr) return std::nullopt;
  return open(library.dli_fname, RTLD_NOLOAD);
}

}  // namespace detrt
