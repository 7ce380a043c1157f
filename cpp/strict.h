// Making torch refuse to touch a storage while a guard has some of it.
#pragma once

#include "rtorchptr/cpp/compat.h"

namespace rtorchptr {

RTORCHPTR_EXPOSE(ThrowsOnRead, &c10::StorageImpl::throw_on_immutable_data_ptr_);
RTORCHPTR_EXPOSE(ThrowsOnWrite, &c10::StorageImpl::throw_on_mutable_data_ptr_);
RTORCHPTR_EXPOSE(RefreshChecks, &c10::StorageImpl::refresh_has_data_ptr_check);

inline constexpr char kBorrowedForWriting[] =
    "this memory is borrowed by a WriteGuard, and strict_borrows is on";

inline void refuse_write(c10::StorageImpl*) {
  TORCH_CHECK(false, "this memory is borrowed by a ReadGuard, and strict_borrows is on");
}

inline void storage_restrict(const c10::StorageImpl& shared, bool has_readers,
                             bool has_writers) noexcept {
  c10::StorageImpl& storage = cell(shared);
  // The message is left there afterwards, since another thread may be throwing it.
  auto& message = storage.get_extra_meta().custom_data_ptr_error_msg_;
  if (has_writers && message != kBorrowedForWriting) {
    message = kBorrowedForWriting;
  }
  storage.*member(ThrowsOnRead{}) = has_writers;
  // The flag's own message speaks of fake tensors, so it is the second choice.
  const bool is_hooked = compat::swap_materializer(storage, refuse_write, has_readers);
  storage.*member(ThrowsOnWrite{}) = has_readers && !is_hooked;
  (storage.*member(RefreshChecks{}))();
}

}  // namespace rtorchptr
