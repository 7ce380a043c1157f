// Which calls of `copy_` return while a GPU still has to read or write host memory.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "rtorchptr/cpp/guarded.h"

namespace rtorchptr::hooks {

struct AsyncCopy {
  // It is dense, so the copy has `nbytes()` from its first element on.
  const at::Tensor& host;
  bool writes_host;
  c10::Stream stream;
};

// torch queues a copy only between tensors that are laid out alike. For others it goes through a
// temporary, with further calls of `copy_`. This does not ask whether the memory is pinned.
inline std::optional<AsyncCopy> async_copy(const at::Tensor& to, const at::Tensor& from,
                                           bool non_blocking) {
  if (!non_blocking || to.is_cuda() == from.is_cuda()) {
    return std::nullopt;
  }
  const auto [host, device] = to.is_cuda() ? std::tie(from, to) : std::tie(to, from);
  if (!host_storage(host) || !tensor_is_ordinary(*device.unsafeGetTensorImpl()) ||
      device.key_set().has(c10::DispatchKey::Python) || to.dtype() != from.dtype() ||
      to.numel() != from.numel() || to.numel() == 0 || !host.is_non_overlapping_and_dense()) {
    return std::nullopt;
  }
  for (int64_t dim = -std::min(to.dim(), from.dim()); dim < 0; ++dim) {
    if (to.size(dim) != from.size(dim) ||
        (to.size(dim) > 1 && to.stride(dim) != from.stride(dim))) {
      return std::nullopt;
    }
  }
  const c10::Stream stream = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getStream(device.device());
  return AsyncCopy{host, from.is_cuda(), stream};
}

}  // namespace rtorchptr::hooks
