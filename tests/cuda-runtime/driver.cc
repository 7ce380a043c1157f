// The calls of CUDA's driver that torch, rtorchptr and the tests make.

#include <utility>

#include "memory.h"

using namespace sim;

template <typename Body>
static CUresult without_context(Body body) {
  return driver(body, Context::kIgnores);
}

static void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);
}

// Contexts. There are only primary ones, and each is its device's flag in `Process`.

static CUcontext context_of(int device) {
  return reinterpret_cast<CUcontext>(&the<Process>().has_context[checked_device(device)]);
}

static int device_of(CUcontext context) {
  const auto device = reinterpret_cast<bool*>(context) - the<Process>().has_context;
  require(0 <= device && device < kDevices, cudaErrorDeviceUninitialized);
  return device;
}

CUresult cuInit(unsigned) {
  return without_context([] {});
}

// NVRTC asks for these, for its cache.
CUresult cuDriverGetVersion(int* version) {
  return *version = CUDA_VERSION, CUDA_SUCCESS;
}

CUresult cuGetExportTable(const void**, const CUuuid*) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  return *text = "an error of the simulated GPU", CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return without_context([&] { *device = checked_device(ordinal); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return without_context(
      [&] { *flags = 0, *active = the<Process>().has_context[checked_device(device)]; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return without_context(
      [&] { *context = context_of(device), the<Process>().has_context[device] = true; });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return without_context(
      [&] { *context = self.depth > 0 ? context_of(current_device()) : nullptr; });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return without_context([&] { bind(device_of(context)); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return without_context([&] {
    require(self.depth < std::ssize(self.contexts), cudaErrorMemoryAllocation);
    self.contexts[self.depth] = device_of(context);
    self.depth++;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return without_context([&] {
    const CUcontext top = context_of(current_device());
    if (context) *context = top;
    self.depth--;
  });
}

// Memory.

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return driver([&] {
    potentially_unsafe();
    *address = reinterpret_cast<CUdeviceptr>(allocate_on(current_device(), size));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return driver([&] { free_now(pointer(address)); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  return driver([&] { *address = reinterpret_cast<CUdeviceptr>(allocate_in_order(stream, size)); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return driver([&] { free_later(pointer(address), stream); });
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  return driver([&] { *address = allocate_pinned(size); });
}

CUresult cuMemHostRegister(void* address, size_t size, unsigned) {
  return driver([&] { register_pages(address, size); });
}

CUresult cuMemHostUnregister(void* address) {
  return driver([&] { free_now(address, true); });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return without_context([&] {
    require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, cudaErrorNotSupported);
    const auto block = find(pointer(address));
    require(block != nullptr, cudaErrorInvalidValue);
    *static_cast<int*>(value) = block->device;
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return driver([&] { copy(pointer(to), pointer(from), size, stream); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  return driver([&] { fill(pointer(to), &value, 1, size, stream); });
}

// Streams, events and capture.

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return driver([&] { *stream = new_stream(flags); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return driver([&] { wait_for(asked_of(stream)); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return driver([&] { wait_for_event(stream, event); });
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  return driver([&] {
    require(flags == CU_STREAM_WAIT_VALUE_EQ, cudaErrorNotSupported);
    enqueue(stream, [=, word = Span(pointer(address), sizeof value)] {
      const auto* now = reinterpret_cast<volatile cuuint32_t*>(word.touch());
      return !now || *now == value;
    });
  });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return driver([&] { *event = new CUevent_st{current_device()}; });
}

CUresult cuEventDestroy(CUevent event) {
  return driver([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return driver([&] { record(event, stream); });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return driver([&] {
    const auto wanted = static_cast<cudaStreamCaptureMode>(*mode);
    *mode = static_cast<CUstreamCaptureMode>(std::exchange(self.capture_mode, wanted));
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return driver([&] { *status = static_cast<CUstreamCaptureStatus>(capture_status(stream)); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return driver([&] { begin_capture(stream, static_cast<cudaStreamCaptureMode>(mode)); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return driver([&] { *graph = nullptr, *graph = end_capture(stream); });
}

// Modules. They are loaded and looked into, but no kernel of theirs can run.

struct CUmod_st {
  int device;
};

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return without_context([&] {
    checked_device(device);
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driver([&] {
    const auto* text = static_cast<const char*>(image);
    const bool is_cubin = std::strncmp(text, "\177ELF", 4) == 0;
    require(is_cubin || std::strstr(text, ".entry"), cudaErrorInvalidPtx);
    std::fprintf(stderr, "simulated GPU: a module is loaded on device %d\n", current_device());
    *module = new CUmod_st{current_device()};
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  return driver([&] { *function = reinterpret_cast<CUfunction>(module); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void**, void**) {
  return driver([&] {
    const int device = reinterpret_cast<CUmodule>(function)->device;
    require(device == current_device() && device == resolve(stream)->device,
            cudaErrorInvalidResourceHandle);
    require(false, cudaErrorNoKernelImageForDevice);
  });
}

// These two calls are not CUDA's.

extern "C" int simulated_calls_in_child() {
  return the<Process>().calls_in_child;
}

// It does what a kernel that crashes would.
extern "C" void simulate_crash() {
  without_context([] { the<Process>().fatal = cudaErrorIllegalAddress; });
}
