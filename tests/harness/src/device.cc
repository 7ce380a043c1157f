// A PrivateUse1 device whose memory is the host's, and whose streams are those of `gpu.rs`.
// Registering it changes the process for good.

#include <ATen/EmptyTensor.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/GPUTrace.h>
#include <torch/library.h>

extern "C" {
size_t gpu_event_new();
bool gpu_event_record(size_t event, size_t stream);
void gpu_event_block(size_t event, size_t stream);
int gpu_event_query(size_t event);
void gpu_synchronize(size_t stream);
void gpu_copy_later(size_t stream, void* to, const void* from, size_t nbytes);
void gpu_set_capturing(size_t stream, bool capturing);
bool gpu_is_pinned(const void* data);
void gpu_log(const char* what, size_t stream);
}

namespace {

constexpr auto kKind = c10::kPrivateUse1;
constexpr c10::DeviceIndex kDevices = 2;
thread_local c10::DeviceIndex current_device = 0;
thread_local c10::StreamId current_streams[kDevices] = {};

size_t handle(c10::Stream stream) {
  return stream.device_index() * 0x100 + stream.id();
}

c10::Stream current_stream(c10::Device device) {
  const auto index = device.has_index() ? device.index() : current_device;
  return c10::Stream(c10::Stream::UNSAFE, {kKind, index}, current_streams[index]);
}

struct Backend final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kKind; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  c10::Device getDevice() const override { return {kKind, current_device}; }
  void setDevice(c10::Device device) const override { current_device = device.index(); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { setDevice(device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kKind, std::exchange(current_device, device.index())};
  }

  c10::Stream getStream(c10::Device device) const override { return current_stream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream old = current_stream(stream.device());
    current_streams[stream.device_index()] = stream.id();
    return old;
  }
  void* getStreamNativeHandle(c10::Stream stream) const override {
    return reinterpret_cast<void*>(handle(stream));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    gpu_synchronize(handle(stream));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex index,
              c10::EventFlag) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "the event is of another device");
    *event = *event ? *event : reinterpret_cast<void*>(gpu_event_new());
    const auto id = reinterpret_cast<size_t>(*event);
    TORCH_CHECK(gpu_event_record(id, handle(stream)), "the test device has failed");
    if (const auto* trace = c10::impl::GPUTrace::get_trace()) {
      (*trace)->trace_gpu_event_record(c10::kCUDA, id, handle(stream));
    }
  }
  void block(void* event, const c10::Stream& stream) const override {
    gpu_event_block(reinterpret_cast<size_t>(event), handle(stream));
  }
  bool queryEvent(void* event) const override {
    const int done = gpu_event_query(reinterpret_cast<size_t>(event));
    TORCH_CHECK(done >= 0, "the test device has failed");
    return done;
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  void init() const override {}
  bool isPinnedPtr(const void* data) const override { return gpu_is_pinned(data); }
};

struct HostAllocator final : at::HostAllocator {
  c10::DataPtr allocate(size_t size) override { return c10::GetCPUAllocator()->allocate(size); }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
  bool record_event(void*, void*, c10::Stream) override { return false; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
  void begin_allocate_to_pool(c10::MempoolId_t, std::function<bool(c10::Stream)>) override {
    gpu_log("begin pool", 0);
  }
  void end_allocate_to_pool(c10::MempoolId_t) override { gpu_log("end pool", 0); }
};

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype, std::optional<c10::Layout>,
                         std::optional<c10::Device> device, std::optional<bool>) {
  const c10::DeviceGuard guard(*device);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kKind),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

at::Tensor on_host(const at::Tensor& tensor, const void* data) {
  return at::from_blob(const_cast<void*>(data), tensor.sizes(), tensor.strides(), tensor.dtype());
}

// As on CUDA: a `non_blocking` copy of pinned memory is only queued, and the allocator is told.
at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  const c10::Stream stream = current_stream(to.is_cpu() ? from.device() : to.device());
  void* target = to.mutable_data_ptr();
  const void* source = from.const_data_ptr();
  const void* host = to.is_cpu() ? target : source;
  gpu_log("copy", handle(stream));
  if (non_blocking && gpu_is_pinned(host) && from.is_contiguous() && to.is_contiguous()) {
    gpu_copy_later(handle(stream), target, source, to.nbytes());
    at::getHostAllocator(kKind)->record_event(const_cast<void*>(host), nullptr, stream);
  } else {
    stream.synchronize();
    on_host(to, target).copy_(on_host(from, source));
  }
  return to;
}

// Done at once, but like a kernel it does not wait for the stream.
at::Tensor& fill(at::Tensor& tensor, const at::Scalar& value) {
  on_host(tensor, tensor.mutable_data_ptr()).fill_(value);
  return tensor;
}

void record_stream(at::Tensor&, c10::Stream stream) {
  gpu_log("record_stream", handle(stream));
}

}  // namespace

extern "C" void register_test_device(c10::Allocator* allocator) {
  c10::SetAllocator(kKind, allocator);
  at::setHostAllocator(kKind, new HostAllocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  // The registrar only stores the pointer.
  c10::impl::DeviceGuardImplRegistrar(kKind, new Backend);
  auto* aten =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, "", 0);
  aten->impl("empty_strided", empty_strided);
  aten->impl("as_strided", at::native::as_strided_tensorimpl);
  aten->impl("_copy_from", copy_from);
  aten->impl("fill_.Scalar", fill);
  aten->impl("record_stream", record_stream);
}

extern "C" int8_t test_device_current() {
  return current_device;
}

// These two do what `CUDAGraph` does, in its order.
extern "C" void test_device_begin_capture() {
  at::getHostAllocator(kKind)->begin_allocate_to_pool({0, 1}, nullptr);
  gpu_set_capturing(handle(current_stream(kKind)), true);
}

extern "C" void test_device_end_capture() {
  gpu_set_capturing(handle(current_stream(kKind)), false);
  at::getHostAllocator(kKind)->end_allocate_to_pool({0, 1});
}

// Sends one event of each kind to the trace, as CUDA's backend would.
extern "C" void test_device_trace_all(size_t event, size_t stream, size_t address) {
  if (const auto* interpreter = c10::impl::GPUTrace::get_trace()) {
    const auto& trace = **interpreter;
    trace.trace_gpu_event_creation(c10::kCUDA, event);
    trace.trace_gpu_event_deletion(c10::kCUDA, event);
    trace.trace_gpu_event_record(c10::kCUDA, event, stream);
    trace.trace_gpu_event_wait(c10::kCUDA, event, stream);
    trace.trace_gpu_event_synchronization(c10::kCUDA, event);
    trace.trace_gpu_memory_allocation(c10::kCUDA, address);
    trace.trace_gpu_memory_deallocation(c10::kCUDA, address);
    trace.trace_gpu_stream_creation(c10::kCUDA, stream);
    trace.trace_gpu_stream_synchronization(c10::kCUDA, stream);
    trace.trace_gpu_device_synchronization(c10::kCUDA);
  }
}
