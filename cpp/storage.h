#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "rtorchptr/cpp/data_ptr.h"
#include "rtorchptr/cpp/strict.h"

namespace rtorchptr {

using c10::StorageImpl;

// The first that we have given out for CUDA. A pluggable one may have replaced it since.
inline std::atomic<c10::Allocator*> first_cuda_allocator;

// The one that torch allocates with now, or null.
inline c10::Allocator* allocator_of(c10::Device device) noexcept try {
  // Before torch 2.16, a pluggable allocator is not registered with c10.
  if (device.is_cuda() && c10::impl::hasDeviceGuardImpl(c10::kCUDA)) {
    c10::Allocator *current = at::detail::getCUDAHooks().getCUDADeviceAllocator(), *none = nullptr;
    first_cuda_allocator.compare_exchange_strong(none, current);
    return current;
  }
  return c10::GetAllocator(device.type());
} catch (const c10::Error&) {
  // c10 has no way to ask whether a device has one, and asserts if it does not.
  return nullptr;
}

// torch knows its own memory on a device by the deleter.
inline bool is_from_device_allocator(RawDataPtr bytes) noexcept {
  const c10::Allocator* allocator = bytes.device.is_cpu() ? nullptr : allocator_of(bytes.device);
  return allocator && bytes.deleter == allocator->raw_deleter();
}

using ReleaseFn = rust::Fn<void(RawDataPtr)>;

// Hands its bytes to Rust when it dies, which is how an owner tells that from a resize.
struct OwningStorage final : StorageImpl {
  OwningStorage(c10::DataPtr bytes, size_t nbytes, c10::Allocator* allocator, bool resizable,
                ReleaseFn release)
      : StorageImpl({}, static_cast<int64_t>(nbytes), std::move(bytes), allocator, resizable),
        release(release) {}
  ~OwningStorage() override { release_resources(); }

  void release_resources() override {
    const RawDataPtr bytes = give(std::move(_mutable_data_ptr_no_checks()));
    StorageImpl::release_resources();
    release(bytes);
  }

  ReleaseFn release;
  // The context that it was made with, if freeing that needs no GIL.
  void* context_without_gil = nullptr;
};

inline StorageImpl* storage_new(RawDataPtr bytes, size_t nbytes, bool needs_gil,
                                ReleaseFn release) noexcept {
  c10::Allocator* allocator = bytes.device.is_cpu() ? c10::GetCPUAllocator() : nullptr;
  auto* storage = new OwningStorage(take(bytes), nbytes, allocator,
                                    /*resizable=*/allocator != nullptr, release);
  storage->context_without_gil = needs_gil ? nullptr : bytes.context;
  return storage;
}

inline bool storage_frees_without_gil(const StorageImpl& storage) noexcept {
  const c10::DataPtr& bytes = cell(storage)._mutable_data_ptr_no_checks();
  if (typeid(storage) == typeid(StorageImpl)) {
    return bytes.get_deleter() == c10::GetDefaultCPUAllocator()->raw_deleter();
  }
  return bytes.get_context() && typeid(storage) == typeid(OwningStorage) &&
         static_cast<const OwningStorage&>(storage).context_without_gil == bytes.get_context();
}

inline void storage_delete(StorageImpl* storage) noexcept {
  delete storage;
}

inline size_t storage_nbytes(const StorageImpl& storage) {
  const auto nbytes = storage.sym_nbytes().maybe_as_int();
  TORCH_CHECK(nbytes, "the size of this storage is symbolic");
  return *nbytes;
}

inline bool storage_is_resizable(const StorageImpl& storage) noexcept {
  return storage.resizable();
}

inline void storage_forbid_resizing(const StorageImpl& storage) noexcept {
  cell(storage).set_resizable(false);
}

inline bool storage_has_allocator(const StorageImpl& storage) noexcept {
  return storage.allocator() != nullptr;
}

inline c10::Device storage_device(const StorageImpl& storage) noexcept {
  return storage.device();
}

inline RawDataPtr storage_peek_unchecked(const StorageImpl& storage) noexcept {
  return peek(cell(storage)._mutable_data_ptr_no_checks());
}

inline RawDataPtr storage_peek(const StorageImpl& storage) {
  return peek(storage.data_ptr());
}

// Puts `bytes` in the storage and hands back what was there. Runs no deleter and no materializer.
inline RawDataPtr storage_exchange(const StorageImpl& storage, RawDataPtr bytes) noexcept {
  c10::DataPtr& slot = cell(storage)._mutable_data_ptr_no_checks();
  const RawDataPtr old = peek(slot);
  // The address stays in place until the assignment, so that a reader never sees null.
  static_cast<void>(slot.release_context());
  std::atomic_thread_fence(std::memory_order_release);
  cell(storage).set_data_ptr_noswap(take(bytes));
  return old;
}

inline Void* storage_pyobject(const StorageImpl& storage) noexcept {
  return storage.pyobj_slot()->load_pyobj();
}

}  // namespace rtorchptr
