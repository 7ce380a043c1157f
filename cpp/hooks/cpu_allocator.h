// Puts an allocator written in Rust in the place of torch's CPU allocator.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <string_view>
#include <typeinfo>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

using TakeFn = rust::Fn<uint8_t*(size_t, rust::String&)>;
using GiveBackFn = rust::Fn<bool(uint8_t*)>;

// It stays for good, because oneDNN frees through whichever allocator is current. What Rust
// declines to allocate, or does not know, is handled as torch would have.
struct Forwarder : c10::Allocator {
  struct Target {
    TakeFn take;
    GiveBackFn give_back;
    c10::DeleterFnPtr stock_deleter;
  };
  // Static, since the object that this class takes over has no room for it.
  static inline const Target* target_;

  // A caller has read our table of virtual functions in a plain load. On Arm, without the fence,
  // it could then still find no target.
  static const Target* target() {
    std::atomic_thread_fence(std::memory_order_acquire);
    return target_;
  }

  c10::DataPtr allocate(size_t nbytes) override {
    auto& profiler = c10::profiledCPUMemoryReporter();
    rust::String refusal;
    void* data = target()->take(nbytes, refusal);
    const auto deleter = data ? release : target()->stock_deleter;
    try {
      TORCH_CHECK_WITH(OutOfMemoryError, data || refusal.empty(), std::string(refusal));
      data = data ? data : c10::alloc_cpu(nbytes);
    } catch (const c10::Error&) {
      profiler.OutOfMemory(nbytes);
      throw;
    }
    profiler.New(data, nbytes);
    return {data, data, deleter, c10::Device(c10::kCPU)};
  }

  static void release(void* data) {
    if (!data) {
      return;
    }
    c10::profiledCPUMemoryReporter().Delete(data);
    if (!target()->give_back(static_cast<uint8_t*>(data))) {
      c10::free_cpu(data);
    }
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, size_t nbytes) const override {
    default_copy_data(to, from, nbytes);
  }
};
static_assert(sizeof(Forwarder) == sizeof(void*));

// `SetCPUAllocator` would not do. It is not thread-safe, and `deepcopy`, `pickle`, `UntypedStorage`
// and every older storage go straight to the default allocator. So that object changes its class,
// by one atomic write to its pointer to a table of virtual functions.
inline bool forwarder_insert(TakeFn take, GiveBackFn give_back) {
  c10::Allocator* stock = c10::GetDefaultCPUAllocator();
  auto** vtable = reinterpret_cast<void**>(stock);
  void* expected = __atomic_load_n(vtable, __ATOMIC_ACQUIRE);
  if (stock != c10::GetCPUAllocator() ||
      std::string_view(typeid(*stock).name()) != "N3c1019DefaultCPUAllocatorE") {
    return false;
  }
  static const Forwarder::Target target{take, give_back, stock->raw_deleter()};
  Forwarder::target_ = &target;
  const Forwarder forwarder;
  void* ours;
  std::memcpy(&ours, static_cast<const void*>(&forwarder), sizeof ours);
  return __atomic_compare_exchange_n(vtable, &expected, ours, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE);
}

}  // namespace rtorchptr
