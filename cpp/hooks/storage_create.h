// A function of Rust's in the place where c10 makes the storages of a device.
#pragma once

#include "rtorchptr/cpp/allocator.h"

namespace rtorchptr {

// c10 takes a plain function, and only one.
using CreateFn = rust::Fn<StorageImpl*(RawDataPtr, size_t, Allocator*, bool, Failure&)>;
inline std::optional<CreateFn> create_in_rust;

inline void storage_create_set(c10::Device device, CreateFn create) {
  create_in_rust = create;
  c10::SetStorageImplCreate(
      device.type(), [](StorageImpl::use_byte_size_t, c10::SymInt size, c10::DataPtr bytes,
                        Allocator* allocator, bool resizable) {
        const int64_t nbytes = size.guard_int(__FILE__, __LINE__);
        TORCH_CHECK(nbytes >= 0, "a storage cannot have ", nbytes, " bytes");
        Failure failure;
        auto* storage =
            (*create_in_rust)(give(std::move(bytes)), nbytes, allocator, resizable, failure);
        failure.rethrow();
        return c10::intrusive_ptr<StorageImpl>::reclaim(storage);
      });
}

inline bool storage_create_is_set(c10::Device device) noexcept {
  return c10::GetStorageImplCreate(device.type()) != nullptr;
}

inline StorageImpl* storage_create_call(c10::Device device, size_t nbytes, Allocator* allocator,
                                        bool resizable) {
  const auto create = c10::GetStorageImplCreate(device.type());
  return create({}, static_cast<int64_t>(nbytes), {}, allocator, resizable).release();
}

}  // namespace rtorchptr
