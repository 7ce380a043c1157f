#pragma once

#include <c10/core/StorageImpl.h>

#include "rtorchptr/cpp/data_ptr.h"

namespace rtorchptr {

using c10::StorageImpl;

// c10 has no way to ask whether a device has one, and asserts if it does not.
inline c10::Allocator* allocator_of(c10::Device device) noexcept try {
  return c10::GetAllocator(device.type());
} catch (const c10::Error&) {
  return nullptr;
}

inline StorageImpl* storage_new(RawDataPtr bytes, size_t nbytes) noexcept {
  c10::Allocator* allocator = bytes.device.is_cpu() ? c10::GetCPUAllocator() : nullptr;
  return new StorageImpl({}, static_cast<int64_t>(nbytes), take(bytes), allocator,
                         /*resizable=*/allocator != nullptr);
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

inline bool storage_has_allocator(const StorageImpl& storage) noexcept {
  return storage.allocator() != nullptr;
}

inline c10::Device storage_device(const StorageImpl& storage) noexcept {
  return storage.device();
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
