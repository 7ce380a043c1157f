// Making a kernel's results what its schema and its shape function say that they are.
#pragma once

#include <ATen/core/Tensor.h>

#include "rtorchptr/cpp/op_values.h"
#include "rtorchptr/cpp/storage.h"

namespace rtorchptr::ops {

// Whether nobody else has the bytes of a storage over one of Rust's owners.
using IsExclusiveFn = rust::Fn<bool(const StorageImpl&)>;

// The compiler and autograd write to a result as their own, so one that has another user is copied.
inline at::Tensor make_unshared(at::Tensor tensor, IsExclusiveFn is_exclusive) {
  // Autograd is about to give it a history, which no other holder may see. This also lets go of the
  // base, if it is a view of something that the kernel made.
  if (tensor.use_count() > 1 || tensor.unsafeGetTensorImpl()->autograd_meta()) {
    const bool is_kept = tensor.use_count() > 1;
    tensor = tensor.tensor_data();
    if (is_kept) {
      return tensor.clone();
    }
  }
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  if (!storage) {
    return tensor;
  }
  const StorageImpl& bytes = *storage.unsafeGetStorageImpl();
  // On the host, torch's own storage is resizable unless numpy or another library has its bytes.
  const bool is_lent =
      bytes.device_type() == c10::kCPU &&
      (typeid(bytes) == typeid(OwningStorage) ? !is_exclusive(bytes) : !bytes.resizable());
  return storage.use_count() > 1 || is_lent ? tensor.clone() : tensor;
}

// As a shape function describes every tensor.
inline at::Tensor make_plain(at::Tensor tensor) {
  const bool is_plain = tensor.layout() != at::kStrided || tensor.is_nested() ||
                        (tensor.is_contiguous() && tensor.storage_offset() == 0 &&
                         !tensor.is_conj() && !tensor.is_neg());
  return is_plain ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

// Takes each size that depends on the data from the first dimension that has it.
inline void learn_unknowns(const Value& found, const Value& described, Symbols& symbols) {
  if (found.tag == Tag::Int && described.tag == Tag::Formula && described.items().size() == 1) {
    symbols.unknown.try_emplace(described.items()[0].first, found.first);
  } else if (found.tag == described.tag && (found.tag == Tag::List || found.tag == Tag::Spec)) {
    for (size_t place = 0; place < std::min(found.items().size(), described.items().size());
         ++place) {
      learn_unknowns(found.items()[place], described.items()[place], symbols);
    }
  }
}

// A size, or the code of a dtype.
inline int64_t number_in_spec(const Value& value, Symbols& symbols) {
  return value.tag == Tag::Formula ? Maker{&symbols}.integer(value).expect_int() : value.first;
}

// A number may be any, since the compiler is told that it depends on the data.
inline bool is_as_described(const Value& found, const Value& described, Symbols& symbols) {
  if (found.tag != described.tag) {
    return found.tag == Tag::Int && described.tag == Tag::Formula;
  }
  switch (found.tag) {
    case Tag::List:
      return std::ranges::equal(found.items(), described.items(),
                                [&](auto& a, auto& b) { return is_as_described(a, b, symbols); });
    case Tag::Spec:
      return std::ranges::equal(found.items(), described.items(), [&](auto& a, auto& b) {
        return a.first == number_in_spec(b, symbols);
      });
    case Tag::Str:
      return found.text() == described.text();
    case Tag::Bool:
    case Tag::Int:
    case Tag::Float:
      return true;
    default:
      return found.first == described.first && found.second == described.second;
  }
}

// For an error: "Float[2, 3]", or "[Float[2], None]".
inline std::string spell(const Value& value, Symbols& symbols) {
  std::string text;
  if (value.tag == Tag::List || value.tag == Tag::Spec) {
    const bool is_tensor = value.tag == Tag::Spec;
    for (const Value& item : value.items().subspan(is_tensor)) {
      text += c10::str(text.empty() ? "" : ", ", is_tensor
                                                     ? std::to_string(number_in_spec(item, symbols))
                                                     : spell(item, symbols));
    }
    const auto dtype = [&] { return c10::toString(scalar_type(value.items()[0].first)); };
    return c10::str(is_tensor ? dtype() : "", "[", text, "]");
  }
  return value.tag == Tag::Str ? c10::str('"', value.text(), '"') : describe(value);
}

}  // namespace rtorchptr::ops
