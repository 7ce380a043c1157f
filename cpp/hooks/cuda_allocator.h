// Hooks on torch's CUDA allocator. Neither can be taken off again.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <dlfcn.h>

#include "rtorchptr/cpp/bridge.h"
#include "rtorchptr/cpp/hooks/virtuals.h"

namespace rtorchptr {

using c10::cuda::CUDACachingAllocator::CUDAAllocator;

// Once CUDA has started, it stays the same one.
inline CUDAAllocator* cuda_allocator() {
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* current =
      library ? dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE") : nullptr;
  TORCH_CHECK(current, "this torch has no CUDA allocator");
  return static_cast<std::atomic<CUDAAllocator*>*>(current)->load();
}

// `notify` gets a device, an address and a size, which is 0 when the block is freed. It runs under
// the allocator's lock.
inline void cuda_allocator_listen(rust::Fn<void(int8_t, size_t, size_t)> notify) {
  using c10::CachingDeviceAllocator::TraceEntry;
  cuda_allocator()->attachAllocatorTraceTracker([=](const TraceEntry& it) {
    if (it.action_ == TraceEntry::ALLOC || it.action_ == TraceEntry::FREE_REQUESTED) {
      notify(it.device_, it.addr_, it.action_ == TraceEntry::ALLOC ? it.size_ : 0);
    }
  });
}

// Autograd's engine and NCCL record streams here, and not through the dispatcher. The allocator
// hears only of the memory for which `kTake` returns false. Call it once.
template <bool (*kTake)(const c10::DataPtr&, c10::Stream)>
void cuda_allocator_intercept_streams() {
  using c10::cuda::CUDAStream;
  static void (*previous)(CUDAAllocator*, const c10::DataPtr&, CUDAStream);
  const auto ours = [](CUDAAllocator* self, const c10::DataPtr& bytes, CUDAStream stream) {
    if (!kTake(bytes, stream.stream)) {
      previous(self, bytes, stream);
    }
  };
  void (CUDAAllocator::*method)(const c10::DataPtr&, CUDAStream) = &CUDAAllocator::recordStream;
  hooks::replace_virtual(cuda_allocator(), method, ours, previous);
}

}  // namespace rtorchptr
