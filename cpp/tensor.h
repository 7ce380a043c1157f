#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/UndefinedTensorImpl.h>
#include <torch/csrc/autograd/variable.h>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

using c10::StorageImpl;
using c10::TensorImpl;
using TensorImplPtr = c10::intrusive_ptr<TensorImpl, c10::UndefinedTensorImpl>;

// Rust reads the pointer out of tch's and Python's `at::Tensor`s.
static_assert(sizeof(at::TensorBase) == sizeof(TensorImpl*));

// `tensor` as an `at::TensorBase`, at the cost of one reference.
inline at::TensorBase share(const TensorImpl& tensor) {
  return at::TensorBase(TensorImplPtr::reclaim_copy(&cell(tensor)));
}

inline c10::ScalarType scalar_type(int8_t dtype) {
  TORCH_CHECK(dtype < static_cast<int8_t>(c10::ScalarType::Undefined),
              "this version of torch does not have that dtype");
  return static_cast<c10::ScalarType>(dtype);
}

inline TensorImpl* tensor_new(StorageImpl* storage, int8_t dtype, size_t dim, const size_t* sizes,
                              const size_t* strides, size_t offset) {
  c10::Storage owned(c10::intrusive_ptr<StorageImpl>::reclaim(storage));
  // Rust has checked that each value fits.
  const auto array = [dim](const size_t* values) {
    return c10::IntArrayRef(reinterpret_cast<const int64_t*>(values), dim);
  };
  const c10::ScalarType type = scalar_type(dtype);
  const auto key = c10::computeDispatchKey(type, c10::kStrided, owned.device());
  auto tensor =
      std::make_unique<TensorImpl>(std::move(owned), key, c10::scalarTypeToTypeMeta(type));
  tensor->set_sizes_and_strides(array(sizes), array(strides), static_cast<int64_t>(offset));
  return tensor.release();
}

inline void tensor_delete(TensorImpl* tensor) noexcept {
  delete tensor;
}

inline TensorImpl* tensor_undefined() noexcept {
  return c10::UndefinedTensorImpl::singleton();
}

// Whether reading its metadata can run Python code.
inline bool tensor_calls_python(const TensorImpl& tensor) noexcept {
  return tensor.is_python_dispatch() || tensor.has_symbolic_sizes_strides();
}

// Whether it is a dense tensor on the CPU, and no more: not conjugated, functional, named...
inline bool is_plain(const TensorImpl& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet usual({CPU, AutogradCPU, ADInplaceOrView, AutocastCPU});
  return (tensor.key_set().raw_repr() & ~usual.raw_repr()) == 0 && tensor.key_set().has(CPU) &&
         !tensor.has_symbolic_sizes_strides();
}

inline bool tensor_is_laid_out_as(const TensorImpl& tensor, int8_t dtype,
                                  rust::Slice<const size_t> shape,
                                  rust::Slice<const size_t> strides) {
  const auto equals = [](c10::IntArrayRef own, rust::Slice<const size_t> given) {
    return own == c10::IntArrayRef(reinterpret_cast<const int64_t*>(given.data()), given.size());
  };
  return is_plain(tensor) && tensor.allow_tensor_metadata_change() && tensor.dtype_initialized() &&
         tensor.dtype().toScalarType() == static_cast<c10::ScalarType>(dtype) &&
         equals(tensor.sizes_default(), shape) && equals(tensor.strides_default(), strides);
}

inline StorageImpl* tensor_repoint(const TensorImpl& tensor, const StorageImpl& storage,
                                   size_t offset) {
  TensorImpl& changed = cell(tensor);
  c10::Storage old = changed.unsafe_storage();
  changed.set_storage_keep_dtype(c10::intrusive_ptr<StorageImpl>::reclaim_copy(&cell(storage)));
  changed.set_storage_offset(static_cast<int64_t>(offset));
  if (changed.version_counter().enabled()) {
    changed.bump_version();
  }
  return old.unsafeReleaseStorageImpl();
}

// Whether it is of c10's own class, and its elements are what its storage has.
inline bool tensor_is_ordinary(const TensorImpl& tensor) noexcept {
  return typeid(tensor) == typeid(TensorImpl) && !tensor._is_zerotensor();
}

// The base of a view that autograd knows nothing else about. Otherwise null.
inline TensorImpl* base_of_bare_view(const TensorImpl& tensor) {
  using torch::autograd::DifferentiableViewMeta;
  const auto* meta = tensor.autograd_meta();
  if (typeid(*meta) != typeid(DifferentiableViewMeta)) {
    return nullptr;
  }
  const auto& view = static_cast<const DifferentiableViewMeta&>(*meta);
  const bool is_bare = !view.grad_fn_ && !view.grad_.defined() && !view.fw_grad_ &&
                       !view.requires_grad_ && view.hooks_.empty() && !view.cpp_hooks_list_ &&
                       !view.post_acc_grad_hooks_ && view.shared_view_info() &&
                       view.has_bw_view() && !view.get_backward_view().has_view_fn();
  return is_bare ? view.get_backward_view().base_.unsafeGetTensorImpl() : nullptr;
}

// Its storage, and in `base` any tensor that it is a view of, if it holds nothing else. Otherwise
// null. Both are borrowed.
inline StorageImpl* tensor_only_parts(const TensorImpl& tensor, TensorImpl** base) noexcept {
  const bool is_bare = is_plain(tensor) && tensor_is_ordinary(tensor) &&
                       (!tensor.autograd_meta() || (*base = base_of_bare_view(tensor)));
  return is_bare ? tensor.unsafe_storage().unsafeGetStorageImpl() : nullptr;
}

// These two answer for a tensor that has its shape at hand, and otherwise give null and -1. They
// need one call and no `Result`, which is most of the cost of a `TensorRef`.
inline const int64_t* tensor_plain_sizes(const TensorImpl& tensor, size_t& dim) noexcept try {
  if (tensor_calls_python(tensor)) {
    return nullptr;
  }
  const c10::IntArrayRef sizes = tensor.sizes();
  dim = sizes.size();
  return sizes.data();
} catch (...) {
  return nullptr;
}

inline int64_t tensor_plain_numel(const TensorImpl& tensor) noexcept try {
  return tensor_calls_python(tensor) ? -1 : tensor.numel();
} catch (...) {
  return -1;
}

inline bool tensor_is_nested(const TensorImpl& tensor) noexcept {
  return tensor.is_nested();
}

inline bool tensor_is_conj(const TensorImpl& tensor) noexcept {
  return tensor.is_conj();
}

inline bool tensor_is_neg(const TensorImpl& tensor) noexcept {
  return tensor.is_neg();
}

inline bool tensor_is_inference(const TensorImpl& tensor) noexcept {
  return cell(tensor).is_inference();
}

inline bool tensor_requires_grad(const TensorImpl& tensor) noexcept {
  return tensor.requires_grad();
}

// A symbolic one is taken at its present value, as by `int(size)` in Python.
inline rust::Vec<int64_t> tensor_sizes(const TensorImpl& tensor) {
  rust::Vec<int64_t> sizes;
  for (const c10::SymInt& size : tensor.sym_sizes()) {
    sizes.push_back(size.guard_int(__FILE__, __LINE__));
  }
  return sizes;
}

inline int64_t tensor_size(const TensorImpl& tensor, int64_t dim) {
  return tensor.sym_size(dim).guard_int(__FILE__, __LINE__);
}

inline rust::Slice<const int64_t> tensor_strides(const TensorImpl& tensor) {
  return slice(tensor.strides());
}

inline int64_t tensor_offset(const TensorImpl& tensor) {
  return tensor.storage_offset();
}

inline int64_t tensor_numel(const TensorImpl& tensor) {
  return tensor.sym_numel().guard_int(__FILE__, __LINE__);
}

inline int64_t tensor_dim(const TensorImpl& tensor) {
  return tensor.dim();
}

inline bool tensor_is_contiguous(const TensorImpl& tensor) {
  return tensor.is_contiguous();
}

inline int8_t tensor_dtype(const TensorImpl& tensor) {
  return static_cast<int8_t>(tensor.dtype().toScalarType());
}

inline c10::Device tensor_device(const TensorImpl& tensor) {
  return tensor.device();
}

inline int8_t tensor_layout(const TensorImpl& tensor) {
  return static_cast<int8_t>(tensor.layout());
}

inline uint32_t tensor_version(const TensorImpl& tensor) {
  return tensor.version_counter().current_version();
}

inline void tensor_bump_version(const TensorImpl& tensor) {
  if (tensor.version_counter().enabled()) {
    cell(tensor).bump_version();
  }
}

// Borrowed from the tensor. Null if it has none.
inline StorageImpl* tensor_storage(const TensorImpl& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

// How the elements really lie, whatever a subclass answers. These never call Python.
inline rust::Slice<const int64_t> tensor_stored_sizes(const TensorImpl& tensor) {
  return slice(tensor.sizes_default());
}

inline rust::Slice<const int64_t> tensor_stored_strides(const TensorImpl& tensor) {
  return slice(tensor.strides_default());
}

inline int64_t tensor_stored_offset(const TensorImpl& tensor) {
  return tensor.storage_offset_default();
}

inline TensorImpl* tensor_contiguous(const TensorImpl& tensor) {
  return share(tensor).contiguous().unsafeReleaseTensorImpl();
}

inline Void* tensor_pyobject(const TensorImpl& tensor) noexcept {
  return tensor.pyobj_slot()->load_pyobj();
}

}  // namespace rtorchptr
