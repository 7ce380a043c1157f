// Every difference between the supported versions of torch.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>
#include <torch/headeronly/version.h>

#include <atomic>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr::compat {

using Materializer = void (*)(c10::StorageImpl*);

#if TORCH_VERSION_MINOR >= 13

inline constexpr bool kHasMaterializer = true;

inline void watch_writes(c10::StorageImpl& storage, Materializer materialize,
                         rust::Fn<void(size_t)>) {
  storage.set_materializer(materialize);
}

inline void stop_watching_writes(c10::StorageImpl& storage) {
  storage.clear_materializer();
}

#else

inline constexpr bool kHasMaterializer = false;

// torch makes the copy itself, through the storage's allocator. That is the one place to count it.
inline void watch_writes(c10::StorageImpl& storage, Materializer, rust::Fn<void(size_t)> count) {
  struct Counting final : c10::Allocator {
    explicit Counting(rust::Fn<void(size_t)> count) : count(count) {}
    c10::DataPtr allocate(size_t size) override { return c10::GetCPUAllocator()->allocate(size); }
    void copy_data(void* to, const void* from, size_t size) const override {
      default_copy_data(to, from, size);
      count(size);
    }
    rust::Fn<void(size_t)> count;
  };
  static auto* const allocator = new Counting(count);
  storage.set_allocator(allocator);
}

inline void stop_watching_writes(c10::StorageImpl&) {}

#endif

}  // namespace rtorchptr::compat
