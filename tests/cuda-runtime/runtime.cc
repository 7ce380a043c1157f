// The calls of CUDA's runtime that torch makes. The others reach NVIDIA's own, and fail there.

#include <dlfcn.h>

#include <chrono>
#include <string_view>
#include <utility>

#include "memory.h"

using namespace sim;

template <typename Body>
static cudaError_t without_context(Body body) {
  return runtime(body, Context::kIgnores);
}

// Devices and errors.

cudaError_t cudaGetLastError() {
  return std::exchange(self.last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return self.last_error;
}

cudaError_t cudaDriverGetVersion(int* version) {
  return *version = CUDA_VERSION, cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return without_context([&] { *count = kDevices; });
}

cudaError_t cudaGetDevice(int* device) {
  return without_context([&] { *device = self.depth > 0 ? current_device() : 0; });
}

cudaError_t cudaSetDevice(int device) {
  return without_context([&] { bind(device); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return without_context([&] {
    checked_device(device);
    *properties = {};
    std::strcpy(properties->name, "Simulated GPU");
    properties->major = 9;
    properties->totalGlobalMem = capacity();
    properties->multiProcessorCount = 1;
    properties->warpSize = 32;
    properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
    std::ranges::fill(properties->maxThreadsDim, 1024);
    std::ranges::fill(properties->maxGridSize, 65535);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  return without_context([&] { *can = 0; });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return runtime([&] { *least = 0, *greatest = -3; });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime([&] { synchronize_device(current_device()); });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  // torch insists on finding calls that it will not make.
  CUresult (*const missing)() = [] { return CUDA_ERROR_NOT_SUPPORTED; };
  *function = dlsym(RTLD_DEFAULT, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(missing);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return runtime([&] { *available = available_on(current_device()), *total = capacity(); });
}

cudaError_t cudaMalloc(void** address, size_t size) {
  return runtime([&] { potentially_unsafe(), *address = allocate_on(current_device(), size); });
}

cudaError_t cudaFree(void* address) {
  return runtime([&] { free_now(address); });
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
  return runtime([&] { *address = allocate_pinned(size); });
}

cudaError_t cudaFreeHost(void* address) {
  return runtime([&] { free_now(address); });
}

cudaError_t cudaHostRegister(void* address, size_t size, unsigned) {
  return runtime([&] { register_pages(address, size); });
}

cudaError_t cudaHostUnregister(void* address) {
  return runtime([&] { free_now(address, true); });
}

cudaError_t cudaMallocAsync(void** address, size_t size, cudaStream_t stream) {
  return runtime([&] { *address = allocate_in_order(stream, size); });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return runtime([&] { free_later(address, stream); });
}

// A pool keeps nothing here, so its settings have no effect.
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) {
  return runtime([&] { *pool = nullptr; });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
  return runtime([] {});
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) {
  return runtime([] {});
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return runtime([&] {
    *attributes = {};
    if (const auto block = find(address)) {
      attributes->type = block->is_on_device() ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
      attributes->device = block->device;
      attributes->devicePointer = const_cast<void*>(address);
    }
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return runtime([&] { copy(to, from, size, stream); });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size,
                                cudaStream_t stream) {
  return runtime([&] { copy(to, from, size, stream); });
}

// "API synchronization behavior": from one place on a device to another, the host does not wait.
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return runtime([&] {
    copy(to, from, size, cudaStreamLegacy);
    if (kind != cudaMemcpyDeviceToDevice) wait_for(asked_of(cudaStreamLegacy));
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  const char byte = value;
  return runtime([&] { fill(to, &byte, 1, size, stream); });
}

// Streams and events.

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return runtime([&] { *stream = new_stream(flags); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime([&] { require(has_passed(asked_of(stream)), cudaErrorNotReady); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime([&] { wait_for(asked_of(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return runtime([&] { wait_for_event(stream, event); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return runtime([&] { *event = new CUevent_st{current_device()}; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime([&] { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime([&] { record(event, stream); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return flags == cudaEventRecordDefault ? cudaEventRecord(event, stream) : cudaErrorNotSupported;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime([&] { require(has_passed(asked_of(event)), cudaErrorNotReady); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime([&] { wait_for(asked_of(event)); });
}

// Graphs. An executable one is a copy of its graph.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return runtime([&] { std::swap(*mode, self.capture_mode); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime([&] { begin_capture(stream, mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return runtime([&] { *graph = nullptr, *graph = end_capture(stream); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return runtime([&] { *status = capture_status(stream); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  return runtime([&] {
    *status = capture_status(stream);
    if (*status != cudaStreamCaptureStatusActive) return;
    if (id) *id = resolve(stream)->capture->id;
    if (graph) *graph = resolve(stream)->capture;
    if (dependencies) *dependencies = 0;
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return runtime([&] { require(!nodes, cudaErrorNotSupported), *count = graph->work.size(); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  // Events may still point to it.
  return runtime([&] { graph->work = {}; });
}

struct CUgraphExec_st {
  std::vector<Work> work;
};

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  return runtime([&] { *ready = new CUgraphExec_st{graph->work}; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(ready, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  return runtime([&] {
    for (const Work& work : ready->work) enqueue(stream, work);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  return runtime([&] { delete ready; });
}

// Of torch's kernels, only two run: the one that fills a contiguous tensor, and that of
// `torch.cuda._sleep`. Any other is an error.

using KernelNames = std::map<const void*, const char*>;

// The size of the type that the kernel fills with, from its letter in the mangled name.
static size_t filled_width(const char* name) {
  static constexpr char kFunctor[] = "11FillFunctorI";
  const char* functor = std::strstr(name, kFunctor);
  if (!functor || !std::strstr(name, "vectorized_elementwise_kernel")) return 0;
  const char type = functor[std::strlen(kFunctor)];
  for (auto [types, width] : {std::pair("abh", 1), {"s", 2}, {"fi", 4}, {"dl", 8}}) {
    if (std::strchr(types, type)) return width;
  }
  return 0;
}

// "Lazy Loading" in the programming guide: a kernel is loaded at its first launch in each context,
// which may wait for all the work there.
static void load(const void* kernel) {
  const char* mode = std::getenv("CUDA_MODULE_LOADING");
  const bool is_new =
      the<std::set<std::pair<int, const void*>>>().emplace(current_device(), kernel).second;
  if (is_new && !(mode && std::string_view(mode) == "EAGER")) wait_for_all(current_device());
}

// A cycle is a nanosecond.
static void spin(int64_t cycles, cudaStream_t stream) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::nanoseconds(cycles);
  enqueue(stream, [=] { return Clock::now() >= end; });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t,
                             cudaStream_t stream) {
  return runtime([&] {
    // "Stream and Event Behavior" in the programming guide.
    require(resolve(stream)->device == current_device(), cudaErrorInvalidResourceHandle);
    const char* name = the<KernelNames>().at(kernel);
    load(kernel);
    if (std::strstr(name, "spin_kernel")) return spin(*static_cast<int64_t*>(arguments[0]), stream);
    const size_t width = filled_width(name);
    if (width == 0) std::fprintf(stderr, "simulated GPU: there is no kernel %s\n", name);
    require(width > 0, cudaErrorNoKernelImageForDevice);
    // It takes the number of elements, the value and an array of one address.
    fill(*static_cast<void**>(arguments[2]), arguments[1], width, *static_cast<int*>(arguments[0]),
         stream);
  });
}

// What nvcc's own code calls, as a library is loaded and around `<<<>>>`.
static thread_local cudaStream_t launch_stream;

extern "C" {

void** __cudaRegisterFatBinary(void*) {
  return &the<void*>();
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) {
  const std::lock_guard lock(the<Process>().mutex);
  the<KernelNames>()[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  return launch_stream = stream, 0;
}

cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) {
  return *stream = launch_stream, cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  return *handle = kernel, cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
}
