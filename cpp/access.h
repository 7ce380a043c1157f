// What a guard needs of a tensor, and what autograd needs to hear of a write.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/variable.h>

#include "rtorchptr/cpp/private_members.h"
#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr {

using InferenceMode = c10::InferenceMode;
using NoGrad = c10::NoGradGuard;

// `sym_nbytes` would copy it.
RTORCHPTR_EXPOSE(SizeInBytes, &StorageImpl::size_bytes_);

// `src/ffi/access.rs` has the same fields.
struct Snapshot {
  StorageImpl* storage;
  void* data;
  void* context;
  int64_t nbytes;
  const int64_t* sizes;
  const int64_t* strides;
  size_t dim;
  int64_t offset;
  // 64 bits, to avoid a store-forwarding stall when Rust loads it.
  int64_t dtype;
};

// It takes no lock and no reference. A view has the tangent of its base.
inline bool may_have_tangent(const TensorImpl& tensor) {
  using namespace torch::autograd;
  const auto* meta = static_cast<const AutogradMeta*>(tensor.autograd_meta());
  const auto* view =
      meta && meta->is_view_ ? static_cast<const DifferentiableViewMeta*>(meta) : nullptr;
  return (meta && meta->fw_grad_) ||
         (view && view->has_fw_view() &&
          may_have_tangent(*view->get_forward_view().base_.unsafeGetTensorImpl()));
}

inline bool tensor_has_tangent(const TensorImpl& tensor) {
  return may_have_tangent(tensor) && at::Tensor(share(tensor))._fw_grad(0).defined();
}

inline bool tensor_is_recording(const TensorImpl& tensor) noexcept {
  return tensor.requires_grad() && c10::GradMode::is_enabled();
}

inline bool tensor_is_out_of_its_mode(const TensorImpl& tensor) noexcept {
  return cell(tensor).is_inference() && !c10::InferenceMode::is_enabled();
}

// False for anything unusual. Either way it calls no Python, and changes no count.
inline bool tensor_snapshot(const TensorImpl& tensor, bool minds_autograd, bool is_write,
                            Snapshot* out) noexcept {
  StorageImpl* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  if (!is_plain(tensor) || !storage || (storage->*member(SizeInBytes{})).is_heap_allocated() ||
      (minds_autograd && (tensor_is_recording(tensor) || may_have_tangent(tensor) ||
                          (is_write && tensor_is_out_of_its_mode(tensor))))) {
    return false;
  }
  const c10::DataPtr& bytes = storage->_mutable_data_ptr_no_checks();
  const c10::IntArrayRef sizes = tensor.sizes_default();
  *out = {storage,
          bytes.get(),
          bytes.get_context(),
          (storage->*member(SizeInBytes{})).as_int_unchecked(),
          sizes.data(),
          tensor.strides_default().data(),
          sizes.size(),
          tensor.storage_offset_default(),
          static_cast<int64_t>(tensor.dtype().toScalarType())};
  return true;
}

// Whether a copy made behind torch's back loses nothing: no gradient, name, trace or mode.
inline bool tensor_is_unobserved(const TensorImpl& tensor) noexcept {
  const auto included = c10::impl::tls_local_dispatch_key_set().included_;
  return is_plain(tensor) && !tensor.requires_grad() && !may_have_tangent(tensor) &&
         (included - c10::default_included_set).empty();
}

// A version counter crosses as the one pointer that it is.
union HeldVersion {
  explicit HeldVersion(const c10::VariableVersion& version) : version(version) {}
  explicit HeldVersion(Void* raw) : raw(raw) {}
  ~HeldVersion() {}

  c10::VariableVersion version;
  Void* raw;
};
static_assert(sizeof(c10::VariableVersion) == sizeof(Void*));

inline Void* version_begin(const TensorImpl& tensor) noexcept {
  if (!tensor.version_counter().enabled()) {
    return nullptr;
  }
  HeldVersion held(tensor.version_counter());
  held.version.bump();
  return held.raw;
}

inline void version_end(Void* raw) noexcept {
  HeldVersion held(raw);
  held.version.bump();
  held.version.~VariableVersion();
}

// As `detach` does, so that backward notices a write through either. An inference tensor has no
// version, so `fresh` stops being one if `source` is not.
inline void tensor_share_version(const TensorImpl& fresh, const TensorImpl& source) noexcept {
  if (!source.version_counter().enabled()) {
    return;
  }
  if (cell(fresh).is_inference()) {
    const InferenceMode off(false);
    const auto normal = c10::make_intrusive<TensorImpl>(c10::Storage(fresh.storage()),
                                                        fresh.key_set(), fresh.dtype());
    normal->set_sizes_and_strides(fresh.sizes(), fresh.strides(), fresh.storage_offset());
    cell(fresh).shallow_copy_from(normal);
  }
  cell(fresh).set_version_counter(source.version_counter());
}

inline at::Tensor base_of(const at::Tensor& tensor) {
  return tensor.is_view() ? at::Tensor(tensor._base()) : tensor;
}

inline bool tensor_may_have_derivatives(const TensorImpl& tensor) noexcept {
  return tensor_is_recording(tensor) || may_have_tangent(tensor);
}

// Has autograd record a `copy_` from a constant. A copy onto the same elements moves no bytes.
inline void tensor_record_write(const TensorImpl& impl) {
  at::Tensor tensor(share(impl));
  const bool has_history = c10::GradMode::is_enabled() && !base_of(tensor).is_leaf();
  if (!has_history && !tensor_has_tangent(impl)) {
    return;
  }
  const c10::AutoGradMode mode(has_history);
  // torch refuses to change some views in place, such as those from `chunk`. An equal one will do.
  const auto* view = torch::autograd::impl::get_view_autograd_meta(tensor);
  if (view && view->has_bw_view() &&
      view->get_creation_meta() != torch::autograd::CreationMeta::DEFAULT) {
    at::Tensor base = base_of(tensor);
    base = base.is_complex() && !tensor.is_complex() ? at::view_as_real(base) : base;
    const bool is_paired = tensor.is_complex() && !base.is_complex();
    const at::Tensor like = is_paired ? at::view_as_real(tensor.detach()) : tensor;
    tensor = base.as_strided(like.sizes(), like.strides(), like.storage_offset());
    tensor = is_paired ? at::view_as_complex(tensor) : tensor;
  }
  tensor.copy_(tensor.detach());
}

inline std::unique_ptr<InferenceMode> inference_mode_enter() noexcept {
  return std::make_unique<InferenceMode>();
}

inline std::unique_ptr<NoGrad> no_grad_enter() noexcept {
  return std::make_unique<NoGrad>();
}

}  // namespace rtorchptr
