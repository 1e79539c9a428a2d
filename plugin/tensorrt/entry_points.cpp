// The two ways in which the creators reach TensorRT: they register themselves when the library is opened, and
// IPluginRegistry::loadLibrary asks for them.
#include <NvInferRuntime.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <vector>

#include "kernels/error.h"
#include "tensorrt/creator.h"
#include "tensorrt/host_library.h"
#include "tensorrt/log.h"
#include "tensorrt/node_type.h"

namespace detrt {
namespace {

using nvinfer1::IPluginRegistry;

constexpr const char* kSubject = "libdetrt_plugin.so";

// Never destroyed, because TensorRT's registry may outlive this library's static objects.
const std::array<nvinfer1::IPluginCreatorInterface*, 2> creators{new Creator(Form::kFused), new Creator(Form::kPlain)};

std::mutex self_registered_mutex;
std::vector<IPluginRegistry*> self_registered;

void require_compatible(const HostLibrary& host) {
  require(!host.is_rtx(), "TensorRT-RTX cannot run plugins. Use the portable attention there");
  require(host.is_compatible(), "compiled for TensorRT ", NV_TENSORRT_MAJOR, ", but ", host.path, " is TensorRT ",
          host.major_version, ". Build the plugin again with that version's headers");
}

void register_in(IPluginRegistry& registry) {
  // Another copy of this library, such as one embedded in an engine, may have come first.
  if (registry.getCreator(node_type(Form::kFused), kPluginVersion, kPluginNamespace) != nullptr) return;
  for (nvinfer1::IPluginCreatorInterface* creator : creators) {
    require(registry.registerCreator(*creator, kPluginNamespace), "TensorRT refused to register a creator");
  }
  self_registered.push_back(&registry);
}

// loadLibrary opens the library before it asks for the creators, and then fails on any that is already registered.
void undo_self_registration(IPluginRegistry* registry) {
  const std::lock_guard lock(self_registered_mutex);
  const auto found = std::find(self_registered.begin(), self_registered.end(), registry);
  if (found == self_registered.end()) return;
  for (const nvinfer1::IPluginCreatorInterface* creator : creators) registry->deregisterCreator(*creator);
  self_registered.erase(found);
}

void register_in_hosts() {
  const std::vector<HostLibrary> hosts = find_host_libraries();
  require(!hosts.empty(), "found no TensorRT ", NV_TENSORRT_MAJOR,
          " to register with. Load TensorRT before the plugin, or use the registry's loadLibrary");
  for (const HostLibrary& host : hosts) {
    if (IPluginRegistry* registry = host.is_compatible() ? host.global_registry() : nullptr) register_in(*registry);
  }
  if (std::none_of(hosts.begin(), hosts.end(), [](const HostLibrary& host) { return host.is_compatible(); })) {
    require_compatible(hosts.front());
  }
}

[[maybe_unused]] const int32_t status_when_opened = guarded(kSubject, register_in_hosts);

}  // namespace
}  // namespace detrt

// Both entry points look up their caller, since a process may hold several TensorRT libraries.

extern "C" void setLoggerFinder(nvinfer1::ILoggerFinder* finder) {
  const void* caller = __builtin_return_address(0);
  detrt::guarded(detrt::kSubject, [&] {
    const auto host = detrt::host_library_at(caller);
    if (!host || host->is_compatible()) detrt::set_logger_finder(finder);
  });
}

extern "C" nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  const void* caller = __builtin_return_address(0);
  const int32_t status = detrt::guarded(detrt::kSubject, [&] {
    if (const auto host = detrt::host_library_at(caller)) {
      detrt::require_compatible(*host);
      detrt::undo_self_registration(host->global_registry());
    }
  });
  count = status == 0 ? detrt::creators.size() : 0;
  return status == 0 ? detrt::creators.data() : nullptr;
}
