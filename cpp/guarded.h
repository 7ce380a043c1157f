// Asking Rust's borrow table whether a guard has elements of a tensor.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "rtorchptr/cpp/cow.h"
#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr::hooks {

// Whether a guard has a byte from one address up to another.
using HasGuardFn = rust::Fn<bool(size_t, size_t)>;
// Takes the address of a first element, its width, a shape and strides. It says which kind of guard
// has which of those elements, and is empty if none has any.
using DescribeFn =
    rust::Fn<rust::String(size_t, size_t, rust::Slice<const int64_t>, rust::Slice<const int64_t>)>;

struct BorrowTable {
  HasGuardFn has_guard;
  DescribeFn describe;
};

inline std::optional<BorrowTable> borrow_table;

// The storage, if the tensor is a strided one over bytes in host memory. Otherwise null.
inline StorageImpl* host_storage(const at::Tensor& tensor) {
  const TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  StorageImpl* storage = impl.unsafe_storage().unsafeGetStorageImpl();
  const bool has_bytes = storage && storage->device_type() == c10::kCPU &&
                         tensor_is_ordinary(impl) && !impl.has_symbolic_sizes_strides() &&
                         storage_peek_unchecked(*storage).data;
  return has_bytes ? storage : nullptr;
}

// The tensor has a `host_storage`.
inline size_t first_address(const at::Tensor& tensor) {
  const TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const void* data = storage_peek_unchecked(*impl.unsafe_storage().unsafeGetStorageImpl()).data;
  return reinterpret_cast<size_t>(data) + impl.storage_offset_default() * impl.itemsize();
}

// Whether a guard has a byte between the tensor's first element and the end of its storage. That is
// all that a write can reach, even after a resize.
inline bool is_near_guard(const at::Tensor& tensor) {
  const StorageImpl* storage = host_storage(tensor);
  if (!storage) {
    return false;
  }
  const RawDataPtr bytes = storage_peek_unchecked(*storage);
  const size_t end = reinterpret_cast<size_t>(bytes.data) + storage->nbytes();
  // Copy-on-write bytes are copied before the write, unless this is the last reference to them.
  return (!is_cow(bytes) || cow_is_last(bytes)) &&
         borrow_table->has_guard(first_address(tensor), end);
}

// What `DescribeFn` says of the tensor's elements.
inline std::string guarded_elements(const at::Tensor& tensor) {
  if (!is_near_guard(tensor)) {
    return {};
  }
  const TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return std::string(borrow_table->describe(first_address(tensor), impl.itemsize(),
                                            slice(impl.sizes_default()),
                                            slice(impl.strides_default())));
}

// Whether the tensor is over memory that we were lent, and skips some of it.
inline bool is_wrapped_with_gaps(const at::Tensor& tensor) {
  const StorageImpl* storage = host_storage(tensor);
  return storage &&
         (typeid(*storage) == typeid(OwningStorage) ||
          typeid(*storage) == typeid(ReadOnlyStorage)) &&
         !tensor.is_non_overlapping_and_dense();
}

[[noreturn]] inline void refuse(const c10::FunctionSchema& schema, size_t argument,
                                const std::string& guarded) {
  TORCH_CHECK(false, guarded, ". ", schema.operator_name(),
              " would write there, through its argument '", schema.arguments()[argument].name(),
              "'. Drop the guard first, or write to a clone()");
}

// Calls `visit` on each tensor in an argument, which may be a list, or a list of lists.
template <typename Visit>
void for_each_tensor(const c10::IValue& argument, const Visit& visit) {
  if (argument.isTensor()) {
    visit(argument.toTensor());
  } else if (argument.isList()) {
    for (const c10::IValue& item : argument.toListRef()) {
      for_each_tensor(item, visit);
    }
  }
}

}  // namespace rtorchptr::hooks
