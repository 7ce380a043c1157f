// What autograd, nesting and names add to a tensor, and torch's own factories.
#pragma once

#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/variable.h>

#include "rtorchptr/cpp/compat.h"
#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr {

// Hands back the storage that `tensor` had, so that it is not freed here.
inline StorageImpl* tensor_share_data(const TensorImpl& tensor, const TensorImpl& source) {
  c10::Storage old = tensor.storage();
  cell(tensor).ShareData(source);
  return old.unsafeReleaseStorageImpl();
}

inline bool tensor_is_leaf(const TensorImpl& tensor) {
  return !at::Tensor(share(tensor)).grad_fn();
}

inline void tensor_set_requires_grad(const TensorImpl& tensor, bool requires_grad) {
  cell(tensor).set_requires_grad(requires_grad);
}

inline void tensor_attach(const TensorImpl& fresh, const TensorImpl& data,
                          const TensorImpl& target) {
  // Through a node of its own. A hook goes on a tensor's node, and must not see `target`'s
  // gradient.
  const c10::AutoGradMode mode(true);
  auto edge = torch::autograd::impl::gradient_edge(at::Tensor(share(target)).alias());
  cell(fresh).set_version_counter(data.version_counter());
  cell(fresh).set_autograd_meta(
      std::make_unique<torch::autograd::AutogradMeta>(&cell(fresh), false, std::move(edge)));
}

inline TensorImpl* tensor_allocate(int8_t dtype, rust::Slice<const size_t> sizes,
                                   c10::Device device, bool zeroed) {
  const auto options = at::TensorOptions(device).dtype(scalar_type(dtype));
  const c10::IntArrayRef shape = signed_array(sizes);
  return (zeroed ? at::zeros(shape, options) : at::empty(shape, options)).unsafeReleaseTensorImpl();
}

inline bool tensor_is_nested_impl(const TensorImpl& tensor) noexcept {
  return dynamic_cast<const at::native::NestedTensorImpl*>(&tensor);
}

inline TensorImpl* nested_part(const TensorImpl& tensor, uint8_t part) {
  const auto& nested = dynamic_cast<const at::native::NestedTensorImpl&>(tensor);
  const at::Tensor* tables[] = {&nested.get_nested_sizes(), &nested.get_nested_strides(),
                                &nested.get_storage_offsets()};
  return (part < 3 ? tables[part]->clone() : nested.get_unsafe_storage_as_tensor())
      .unsafeReleaseTensorImpl();
}

using compat::has_named_tensors;
using compat::tensor_names;
using compat::tensor_propagate_names;

}  // namespace rtorchptr
