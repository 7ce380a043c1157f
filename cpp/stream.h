// Streams and events, through c10's device-generic interfaces.
#pragma once

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <dlfcn.h>

#include <filesystem>

#include "rtorchptr/cpp/bridge.h"
#include "rtorchptr/cpp/private_members.h"

#ifdef RTORCHPTR_PYTHON
#include <torch/csrc/utils/device_lazy_init.h>
#endif

namespace rtorchptr {

using c10::Event;
using c10::impl::getDeviceGuardImpl;

// Rust's `Stream` is this type, passed by value.
static_assert(sizeof(c10::Stream) == 16 && std::is_trivially_copyable_v<c10::Stream>);

// Opens one of torch's libraries that we do not link, since a CPU install lacks it.
inline void* open_beside_c10(const char* name) {
  Dl_info c10_library;
  TORCH_CHECK(dladdr(reinterpret_cast<void*>(&c10::GetAllocator), &c10_library));
  const auto path = std::filesystem::path(c10_library.dli_fname).replace_filename(name);
  TORCH_CHECK(std::filesystem::exists(path), "this torch was built without CUDA");
  void* library = dlopen(path.c_str(), RTLD_LAZY);
  TORCH_CHECK(library, dlerror());
  return library;
}

inline bool has_backend(c10::Device device) noexcept {
  return c10::impl::hasDeviceGuardImpl(device.type());
}

RTORCHPTR_EXPOSE(StartedDevices, &at::Context::init_);

inline bool cuda_has_started() noexcept {
  return (at::globalContext().*member(StartedDevices{}))[static_cast<int>(c10::kCUDA)].test_once();
}

inline std::atomic<bool> was_forked, was_forked_with_cuda;

inline void cuda_note_fork() noexcept {
  was_forked = true;
  was_forked_with_cuda = cuda_has_started();
}

// Whether this is a child that was forked after CUDA had started. It must make no call of CUDA's.
inline bool cuda_is_lost() noexcept {
#ifdef RTORCHPTR_PYTHON
  // torch also knows of a fork from before we were loaded.
  if (torch::utils::is_device_in_bad_fork(c10::kCUDA)) {
    return true;
  }
#endif
  return was_forked_with_cuda.load(std::memory_order_relaxed);
}

// Starts the backend, and returns `device` with its index filled in.
inline c10::Device device_start(c10::Device device) {
  TORCH_CHECK(!device.is_cuda() || !cuda_is_lost(),
              "this process was forked after its parent used it. Start it by spawn instead");
  if (device.is_cuda() && !has_backend(device)) {
    open_beside_c10("libtorch_cuda.so");
  }
  const auto* backend = getDeviceGuardImpl(device.type());
  const int count = backend->deviceCount();
  TORCH_CHECK(count > 0, "torch sees no GPU, or no driver for one");
  TORCH_CHECK(device.index() < count, "torch sees only ", count, " of that kind");
#ifdef RTORCHPTR_PYTHON
  if (device.is_cuda() && rtorchptr_gil_is_held()) {
    torch::utils::device_lazy_init(c10::kCUDA);
  }
#endif
  at::globalContext().lazyInitDevice(device.type());
  const c10::Device current = backend->getDevice();
  return device.has_index() ? device : current;
}

// The first device from `first` on that has a context.
inline std::optional<c10::Device> find_context(c10::Device first) {
  const auto& hooks = at::globalContext().getAcceleratorHooksInterface(first.type());
  const int count = getDeviceGuardImpl(first.type())->deviceCount();
  for (int step = 0; step < count; step++) {
    const auto index = static_cast<c10::DeviceIndex>((first.index() + step) % count);
    if (hooks.hasPrimaryContext(index)) {
      return c10::Device(first.type(), index);
    }
  }
  return std::nullopt;
}

// A context takes hundreds of MiB of a device, so work that needs just any looks for one first.
inline c10::Device device_with_context(c10::Device preferred) {
  return find_context(preferred).value_or(preferred);
}

// Until there is one nothing can be pinned, and asking would make one on device 0.
inline bool cuda_has_a_context() {
  static std::atomic<bool> found;
  if (!found.load(std::memory_order_relaxed) &&
      find_context(getDeviceGuardImpl(c10::kCUDA)->getDevice())) {
    found = true;
  }
  return found.load(std::memory_order_relaxed);
}

// Whether another library may be using CUDA here, though torch is not. In a forked child that
// cannot be asked safely.
inline bool cuda_is_left_to_others() noexcept {
  return !was_forked.load(std::memory_order_relaxed) && has_backend(c10::Device(c10::kCUDA)) &&
         !cuda_has_started() && !cuda_is_lost();
}

// It says no until torch has started CUDA.
inline bool is_pinned(const uint8_t* data) noexcept try {
  return cuda_has_started() && !cuda_is_lost() && cuda_has_a_context() &&
         at::globalContext().isPinnedPtr(data, c10::kCUDA);
} catch (...) {
  return false;
}

inline c10::Stream stream_current(c10::Device device) {
  return getDeviceGuardImpl(device.type())->getStream(device);
}

inline c10::Stream stream_from_external(c10::Device device, Void* handle) {
  // `c10::cuda::getStreamFromExternal`, whose result has a `c10::Stream` as its only member.
  void* function = dlsym(open_beside_c10("libc10_cuda.so"),
                         "_ZN3c104cuda21getStreamFromExternalEP11CUstream_sta");
  TORCH_CHECK(function, "this torch cannot take an external stream");
  return reinterpret_cast<c10::Stream (*)(void*, c10::DeviceIndex)>(function)(handle,
                                                                              device.index());
}

inline Void* stream_handle(c10::Stream stream) {
  return stream.native_handle();
}

inline void stream_synchronize(c10::Stream stream) {
  stream.synchronize();
}

inline std::unique_ptr<Event> event_new(c10::Device device) {
  return std::make_unique<Event>(device.type());
}

// Without the guards, torch before 2.14 would make a context on this thread's own device.
inline void event_record(Event& event, c10::Stream stream) {
  const c10::DeviceGuard guard(stream.device());
  event.record(stream);
}

// Destroying the event would make one too, so that happens under the guard.
inline void stream_wait_for(c10::Stream stream, c10::Stream other) {
  const c10::DeviceGuard outer(other.device());
  Event event(other.device_type());
  event.record(other);
  const c10::DeviceGuard inner(stream.device());
  event.block(stream);
}

inline void event_synchronize(const Event& event) {
  event.synchronize();
}

// Leaves the event's device as this thread's, or the query would make a context on device 0.
inline bool event_query(const Event& event) {
  getDeviceGuardImpl(event.device_type())->setDevice(event.device());
  return event.query();
}

}  // namespace rtorchptr
