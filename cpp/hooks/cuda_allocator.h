// A listener on torch's CUDA allocator. It cannot be taken off again.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <dlfcn.h>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

// `notify` gets a device, an address and a size, which is 0 when the block is freed. It runs under
// the allocator's lock.
inline void cuda_allocator_listen(rust::Fn<void(int8_t, size_t, size_t)> notify) {
  using c10::CachingDeviceAllocator::TraceEntry;
  using Current = std::atomic<c10::cuda::CUDACachingAllocator::CUDAAllocator*>;
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* current =
      library ? dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE") : nullptr;
  TORCH_CHECK(current, "this torch has no CUDA allocator");
  static_cast<Current*>(current)->load()->attachAllocatorTraceTracker([=](const TraceEntry& it) {
    if (it.action_ == TraceEntry::ALLOC || it.action_ == TraceEntry::FREE_REQUESTED) {
      notify(it.device_, it.addr_, it.action_ == TraceEntry::ALLOC ? it.size_ : 0);
    }
  });
}

}  // namespace rtorchptr
