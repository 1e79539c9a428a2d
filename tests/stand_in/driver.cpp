// A stand-in for libcuda.so.1, with the functions that detrt calls. It is stricter than a GPU where that finds faults:
//  - Device memory is host memory that starts as NaN. All memory is unmapped when it is freed.
//  - Nothing on a stream runs until something waits for it, so a missing synchronization always shows.
//  - A call fails unless its thread has a current context, and a copy fails unless its host side is pinned.
// In the environment, STAND_IN_CUDA_VERSION sets the version that it reports, such as 12060. STAND_IN_NO_GPU makes
// cuInit fail, and STAND_IN_CRASH makes it segfault.
#include <cuda.h>
#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

using Operation = std::function<bool()>;  // Returns false for a fault.
using Operations = std::deque<Operation>;

struct CUctx_st {};
struct CUgraph_st {
  Operations operations;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  Operations queued, captured;
  bool capture_failed = false, faulted = false;
};
struct CUevent_st {
  CUstream stream = nullptr;
  bool pending = false;
  std::chrono::steady_clock::time_point time;
};

#define REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error
#define REQUIRE_CONTEXT REQUIRE(context_depth > 0, INVALID_CONTEXT)
// A thread that is capturing must not allocate, free or wait. If it does, the capture fails too.
#define REQUIRE_NO_CAPTURE \
  REQUIRE_CONTEXT;         \
  REQUIRE(!(capturing && (capturing->capture_failed = true)), STREAM_CAPTURE_UNSUPPORTED)

namespace {

constexpr size_t kDeviceBytes = size_t{1} << 30;

CUctx_st primary_context;
thread_local int context_depth = 0;  // There is one context, so each thread's stack needs only a depth.
thread_local CUstream capturing = nullptr;
std::atomic<long> live_objects, graph_launches;

class Heap {
 public:
  CUresult allocate(void** address, size_t size) {
    const std::lock_guard lock(mutex_);
    REQUIRE(size > 0, INVALID_VALUE);
    REQUIRE(size <= kDeviceBytes - used, OUT_OF_MEMORY);
    *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(*address != MAP_FAILED, OUT_OF_MEMORY);
    std::memset(*address, 0xff, size);
    sizes_[static_cast<char*>(*address)] = size;
    used += size;
    ++live_objects;
    return CUDA_SUCCESS;
  }

  CUresult free(void* address) {
    const std::lock_guard lock(mutex_);
    const auto block = sizes_.extract(static_cast<char*>(address));
    REQUIRE(block, INVALID_VALUE);
    munmap(address, block.mapped());
    used -= block.mapped();
    --live_objects;
    return CUDA_SUCCESS;
  }

  bool holds(const void* address, size_t size) {
    const std::lock_guard lock(mutex_);
    const char* start = static_cast<const char*>(address);
    auto block = sizes_.upper_bound(start);
    return block != sizes_.begin() && (--block, start + size <= block->first + block->second);
  }

  std::atomic<size_t> used;

 private:
  std::mutex mutex_;
  std::map<const char*, size_t> sizes_;
} device_heap, pinned_heap;

int driver_version() {
  const char* version = std::getenv("STAND_IN_CUDA_VERSION");
  return version ? std::atoi(version) : 99000;
}

template <typename Object>
CUresult create(Object** handle, Object object = {}) {
  REQUIRE_CONTEXT;
  *handle = new Object(std::move(object));
  ++live_objects;
  return CUDA_SUCCESS;
}

template <typename Object>
CUresult destroy(Object* handle) {
  REQUIRE_CONTEXT;
  delete handle;
  --live_objects;
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, Operation operation) {
  REQUIRE_CONTEXT;
  REQUIRE(stream, INVALID_HANDLE);
  (stream == capturing ? stream->captured : stream->queued).push_back(std::move(operation));
  return CUDA_SUCCESS;
}

CUresult enqueue_copy(Heap& target_heap, void* target, Heap& source_heap, const void* source, size_t size,
                      CUstream stream) {
  const auto is_valid = [=, &target_heap, &source_heap] {
    return target_heap.holds(target, size) && source_heap.holds(source, size);
  };
  REQUIRE(is_valid(), INVALID_VALUE);
  return enqueue(stream, [=] { return is_valid() && std::memcpy(target, source, size); });
}

// Runs a stream up to `event`, or to its end. After a fault nothing more runs, and every wait fails.
CUresult run(CUstream stream, CUevent event) {
  REQUIRE_NO_CAPTURE;
  for (; stream && !stream->queued.empty() && (!event || event->pending); stream->queued.pop_front()) {
    stream->faulted = stream->faulted || !stream->queued.front()();
  }
  return stream && stream->faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

template <typename Value>
CUresult answer(Value* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

CUresult answer_text(char* result, int size, const char* text) {
  std::snprintf(result, size, "%s", text);
  return CUDA_SUCCESS;
}

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);
}

}  // namespace

extern "C" {

// The tests' own functions. `kernel` stands for work on the GPU, and returns 0 for a fault.
CUresult stand_in_launch(CUstream stream, int (*kernel)()) {
  return enqueue(stream, kernel);
}
long stand_in_live_objects() {
  return live_objects;
}
long stand_in_graph_launches() {
  return graph_launches;
}

CUresult cuInit(unsigned) {
  if (std::getenv("STAND_IN_CRASH")) std::raise(SIGSEGV);
  return std::getenv("STAND_IN_NO_GPU") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) {
  return answer(version, driver_version());
}
CUresult cuDeviceGet(CUdevice* device, int) {
  return answer(device, 0);
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  return answer_text(name, size, "a stand-in for a GPU");
}
CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice) {
  return answer_text(id, size, "ffff:ff:00.0");
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {  // It is an sm_86.
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return answer(value, 8);
  return attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? answer(value, 6) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return answer(context, &primary_context);
}
CUresult cuCtxPushCurrent(CUcontext context) {
  REQUIRE(context == &primary_context, INVALID_CONTEXT);
  return answer(&context_depth, context_depth + 1);
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  REQUIRE_CONTEXT;
  --context_depth;
  return answer(context, &primary_context);
}
CUresult cuCtxGetDevice(CUdevice* device) {
  REQUIRE_CONTEXT;
  return answer(device, 0);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  REQUIRE_CONTEXT;
  *total = kDeviceBytes;
  return answer(free, kDeviceBytes - device_heap.used);
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  REQUIRE_NO_CAPTURE;
  return device_heap.allocate(reinterpret_cast<void**>(address), size);
}
CUresult cuMemFree(CUdeviceptr address) {
  REQUIRE_NO_CAPTURE;
  return device_heap.free(pointer(address));
}
CUresult cuMemAllocHost(void** address, size_t size) {
  REQUIRE_NO_CAPTURE;
  return pinned_heap.allocate(address, size);
}
CUresult cuMemFreeHost(void* address) {
  REQUIRE_NO_CAPTURE;
  return pinned_heap.free(address);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream stream) {
  return enqueue_copy(device_heap, pointer(target), pinned_heap, source, size, stream);
}
CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream stream) {
  return enqueue_copy(pinned_heap, target, device_heap, pointer(source), size, stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {  // It copies only within the device.
  REQUIRE(copy->srcMemoryType != CU_MEMORYTYPE_HOST && copy->dstMemoryType == CU_MEMORYTYPE_DEVICE, INVALID_VALUE);
  REQUIRE(copy->WidthInBytes <= copy->srcPitch && copy->WidthInBytes <= copy->dstPitch, INVALID_VALUE);
  CUresult status = CUDA_SUCCESS;
  for (size_t row = 0; row < copy->Height && status == CUDA_SUCCESS; ++row) {
    status = enqueue_copy(device_heap, pointer(copy->dstDevice + row * copy->dstPitch), device_heap,
                          pointer(copy->srcDevice + row * copy->srcPitch), copy->WidthInBytes, stream);
  }
  return status;
}
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && device_heap.holds(pointer(address), 1), INVALID_VALUE);
  return answer(static_cast<int*>(value), 0);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return create(stream);
}
CUresult cuStreamDestroy(CUstream stream) {  // A stream whose work was never waited for stays, and counts as a leak.
  return stream->queued.empty() ? destroy(stream) : CUDA_ERROR_NOT_READY;
}
CUresult cuStreamSynchronize(CUstream stream) {
  return run(stream, nullptr);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  // The event may be destroyed before the wait is over, so the wait is for all of its stream's work.
  return enqueue(stream, [other = event->stream] { return run(other, nullptr) == CUDA_SUCCESS; });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return create(event);
}
CUresult cuEventDestroy(CUevent event) {
  if (event->pending) return enqueue(event->stream, [=] { return destroy(event) == CUDA_SUCCESS; });
  return destroy(event);
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  REQUIRE(!event->pending, NOT_READY);  // A GPU would lose the earlier time.
  *event = {stream, true, {}};
  return enqueue(stream, [=] { return (*event = {stream, false, std::chrono::steady_clock::now()}), true; });
}
CUresult cuEventSynchronize(CUevent event) {
  return run(event->stream, event);
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  REQUIRE(start->stream && end->stream, INVALID_HANDLE);
  REQUIRE(!start->pending && !end->pending, NOT_READY);
  return answer(milliseconds, std::chrono::duration<float, std::milli>(end->time - start->time).count());
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  REQUIRE_NO_CAPTURE;
  stream->captured.clear();
  stream->capture_failed = false;
  return answer(&capturing, stream);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  REQUIRE(capturing == stream, ILLEGAL_STATE);
  capturing = nullptr;
  REQUIRE(!stream->capture_failed, STREAM_CAPTURE_INVALIDATED);
  return create(graph, {stream->captured});
}
CUresult cuGraphDestroy(CUgraph graph) {
  return destroy(graph);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return create(executable, {*graph});
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return destroy(executable);
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  REQUIRE_CONTEXT;
  for (const Operation& operation : executable->operations) enqueue(stream, operation);
  ++graph_launches;
  return CUDA_SUCCESS;
}

// cuda-bindings asks for every function by its plain name, and by the version of CUDA that gave it its present form.
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* result) {
  // clang-format off
#define ENTRY(function) {#function, reinterpret_cast<void*>(function)}
  static const std::map<std::string, void*> functions = {
      ENTRY(cuInit), ENTRY(cuDeviceGet), ENTRY(cuDeviceGetPCIBusId), ENTRY(cuGetProcAddress),
      ENTRY(cuDevicePrimaryCtxRetain), ENTRY(cuCtxPushCurrent), ENTRY(cuCtxPopCurrent), ENTRY(cuCtxGetDevice),
      ENTRY(cuMemGetInfo), ENTRY(cuMemAlloc), ENTRY(cuMemFree), ENTRY(cuMemAllocHost), ENTRY(cuMemFreeHost),
      ENTRY(cuMemcpyHtoDAsync), ENTRY(cuMemcpyDtoHAsync), ENTRY(cuStreamCreate), ENTRY(cuStreamDestroy),
      ENTRY(cuStreamSynchronize), ENTRY(cuEventCreate), ENTRY(cuEventDestroy), ENTRY(cuEventRecord),
      ENTRY(cuEventSynchronize), ENTRY(cuEventElapsedTime), ENTRY(cuStreamBeginCapture), ENTRY(cuStreamEndCapture),
      ENTRY(cuGraphDestroy), ENTRY(cuGraphInstantiateWithFlags), ENTRY(cuGraphExecDestroy), ENTRY(cuGraphLaunch),
      ENTRY(cuMemcpy2DAsync), ENTRY(cuPointerGetAttribute), ENTRY(cuStreamWaitEvent)};
  // clang-format on
  const auto entry = functions.find(name);
  *function = entry == functions.end() || version > driver_version() ? nullptr : entry->second;
  if (result) *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return version > driver_version() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

}  // extern "C"
