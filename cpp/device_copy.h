// Copies to, from and within device memory. They are torch's own, so run on the current stream.
// Each waits for that: the caller may free the memory next, or use it on another stream.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "rtorchptr/cpp/storage.h"
#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr {

// Keeps autograd, modes and transforms out of it.
class PlainDispatch {
  c10::impl::ForceDispatchKeyGuard keys_{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::default_excluded_set};
};

// A contiguous tensor that borrows `data`.
inline at::Tensor borrowing(const void* data, c10::Device device, c10::IntArrayRef sizes,
                            caffe2::TypeMeta dtype) {
  const auto nbytes = c10::multiply_integers(sizes) * static_cast<int64_t>(dtype.itemsize());
  c10::Storage storage({}, nbytes, c10::DataPtr(const_cast<void*>(data), device));
  const auto key = c10::computeDispatchKey(dtype.toScalarType(), c10::kStrided, device);
  auto tensor = c10::make_intrusive<TensorImpl>(std::move(storage), key, dtype);
  tensor->set_sizes_contiguous(sizes);
  return at::Tensor(std::move(tensor));
}

inline void synchronize(c10::Device device) {
  c10::impl::getDeviceGuardImpl(device.type())->getStream(device).synchronize();
}

inline void device_transfer(const TensorImpl& impl, uint8_t* flat, bool to_device) {
  const PlainDispatch plain;
  const at::Tensor tensor(share(impl));
  const at::Tensor host = borrowing(flat, c10::kCPU, tensor.sizes(), tensor.dtype());
  to_device ? tensor.copy_(host) : host.copy_(tensor);
}

inline void device_copy(const TensorImpl& to, const TensorImpl& from) {
  const PlainDispatch plain;
  at::Tensor(share(to)).copy_(at::Tensor(share(from)));
  synchronize(to.device());
}

inline void device_fill(const TensorImpl& tensor, uint8_t value) {
  const PlainDispatch plain;
  at::Tensor(share(tensor)).fill_(value);
  synchronize(tensor.device());
}

inline RawDataPtr device_clone(RawDataPtr source, size_t nbytes) try {
  const PlainDispatch plain;
  const c10::DeviceGuard guard(source.device);
  c10::DataPtr fresh = allocator_of(source.device)->allocate(nbytes);
  const auto bytes = [&](const void* data) {
    return borrowing(data, source.device, static_cast<int64_t>(nbytes),
                     caffe2::TypeMeta::Make<uint8_t>());
  };
  bytes(fresh.get()).copy_(bytes(source.data));
  synchronize(source.device);
  return give(std::move(fresh));
} catch (const c10::OutOfMemoryError&) {
  return give({});
}

}  // namespace rtorchptr
