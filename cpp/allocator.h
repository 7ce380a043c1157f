#pragma once

#include <ATen/MapAllocator.h>
#include <ATen/StorageUtils.h>

#include "rtorchptr/cpp/storage.h"

namespace rtorchptr {

using c10::Allocator;

// How a Rust callback failed. It leaves `message` empty if it did not.
struct Failure {
  rust::String message;
  bool out_of_memory = false;

  void rethrow() const {
    TORCH_CHECK_WITH(OutOfMemoryError, !out_of_memory, std::string(message));
    TORCH_CHECK(message.empty(), std::string(message));
  }
};

using AllocateFn = rust::Fn<RawDataPtr(const Void*, size_t, Failure&)>;
using CopyFn = rust::Fn<void(const Void*, uint8_t*, const uint8_t*, size_t)>;

class RustAllocator final : public Allocator {
 public:
  RustAllocator(const Void* state, AllocateFn allocate, CopyFn copy)
      : state_(state), allocate_(allocate), copy_(copy), older_(newest_.exchange(this)) {}

  c10::DataPtr allocate(size_t nbytes) override {
    Failure failure;
    c10::DataPtr bytes = take(allocate_(state_, nbytes, failure));
    failure.rethrow();
    return bytes;
  }

  void copy_data(void* to, const void* from, size_t nbytes) const override {
    copy_(state_, static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), nbytes);
  }

 private:
  const Void* state_;
  AllocateFn allocate_;
  CopyFn copy_;
  // Each is kept for good. The list tells a leak checker so.
  static inline std::atomic<RustAllocator*> newest_;
  RustAllocator* older_;
};

inline Allocator* allocator_new(const Void* state, AllocateFn allocate, CopyFn copy) noexcept {
  return new RustAllocator(state, allocate, copy);
}

// Also true of one that a pluggable allocator has replaced.
inline bool allocator_is_cudas(const Allocator& allocator) noexcept {
  return c10::impl::hasDeviceGuardImpl(c10::kCUDA) &&
         (&allocator == allocator_of(c10::kCUDA) || &allocator == first_cuda_allocator);
}

inline RawDataPtr allocator_allocate(const Allocator& allocator, size_t nbytes,
                                     bool& out_of_memory) try {
  return give(cell(allocator).allocate(nbytes));
} catch (const std::exception& error) {
  // The CPU's fails for no other reason, and throws a plain `c10::Error`.
  out_of_memory = dynamic_cast<const c10::OutOfMemoryError*>(&error) ||
                  dynamic_cast<const std::bad_alloc*>(&error) ||
                  &allocator == c10::GetDefaultCPUAllocator();
  throw;
}

inline StorageImpl* storage_make(RawDataPtr raw, size_t nbytes, Allocator* allocator,
                                 bool resizable, bool hooked, ReleaseFn release) {
  c10::DataPtr bytes = take(raw);
  if (const auto hook = hooked ? c10::GetStorageImplCreate(raw.device.type()) : nullptr) {
    return hook({}, static_cast<int64_t>(nbytes), std::move(bytes), allocator, resizable).release();
  }
  if (!bytes && allocator) {
    bytes = allocator->allocate(nbytes);
  }
  return c10::make_intrusive<OwningStorage>(std::move(bytes), nbytes, allocator, resizable, release)
      .release();
}

inline StorageImpl* storage_new_shm(size_t nbytes) {
  return at::new_shm_fd_storage(nbytes).release();
}

inline int32_t storage_fd(const StorageImpl& storage) noexcept {
  const auto* mapping = at::MapAllocator::fromDataPtr(cell(storage)._mutable_data_ptr_no_checks());
  return mapping ? mapping->fd() : -1;
}

}  // namespace rtorchptr
