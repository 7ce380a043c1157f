// Where a tensor's elements lie, saved so that a call that fails can be undone.
//
// torch gives a tensor its new shape first, and finds the bytes afterwards. If those are refused,
// the tensor is left too large for its storage, and the next operator on it crashes.
#pragma once

#include <ATen/core/Tensor.h>

#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr::hooks {

class Placement {
 public:
  // `tensor` must outlive this.
  explicit Placement(const at::Tensor& tensor)
      : tensor_(tensor.unsafeGetTensorImpl()), storage_(tensor_->unsafe_storage()) {
    if (can_restore()) {
      sizes_ = c10::DimVector(tensor_->sizes_default());
      strides_ = c10::DimVector(tensor_->strides_default());
      offset_ = tensor_->storage_offset_default();
    }
  }

  const c10::Storage& storage() const { return storage_; }

  void restore() const {
    if (!offset_ || !can_restore()) {
      return;
    }
    if (!storage_.is_alias_of(tensor_->unsafe_storage())) {
      tensor_->set_storage_keep_dtype(storage_);
    }
    // Other threads may be reading a tensor that has not changed.
    if (tensor_->sizes_default() != sizes_ || tensor_->strides_default() != strides_ ||
        tensor_->storage_offset_default() != offset_) {
      tensor_->set_sizes_and_strides(sizes_, strides_, offset_);
    }
  }

 private:
  bool can_restore() const {
    return storage_ && tensor_is_ordinary(*tensor_) && !tensor_calls_python(*tensor_);
  }

  TensorImpl* tensor_;
  c10::Storage storage_;
  c10::DimVector sizes_, strides_;
  std::optional<int64_t> offset_;
};

}  // namespace rtorchptr::hooks
