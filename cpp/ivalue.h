#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <sstream>

#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr {

using c10::IValue;

inline IValue* ivalue_none() noexcept {
  return new IValue();
}

inline IValue* ivalue_bool(bool value) noexcept {
  return new IValue(value);
}

inline IValue* ivalue_int(int64_t value) noexcept {
  return new IValue(value);
}

inline IValue* ivalue_float(double value) noexcept {
  return new IValue(value);
}

inline IValue* ivalue_str(rust::Str value) noexcept {
  return new IValue(std::string(value));
}

inline IValue* ivalue_device(c10::Device value) noexcept {
  return new IValue(value);
}

inline IValue* ivalue_tensor(TensorImpl* tensor) noexcept {
  return new IValue(at::Tensor(TensorImplPtr::reclaim(tensor)));
}

inline IValue* ivalue_ints(rust::Slice<const int64_t> values) noexcept {
  return new IValue(c10::IntArrayRef(values.data(), values.size()));
}

inline IValue* ivalue_tensors(rust::Slice<const size_t> addresses) noexcept {
  c10::List<at::Tensor> list;
  for (const size_t address : addresses) {
    list.push_back(share(*reinterpret_cast<TensorImpl*>(address)));
  }
  return new IValue(std::move(list));
}

// An operator may change a list in place, so no two values share one.
inline IValue* ivalue_copy(const IValue& value) noexcept {
  return value.isList() ? new IValue(value.toList().copy()) : new IValue(value);
}

inline void ivalue_delete(IValue* value) noexcept {
  delete value;
}

inline rust::String ivalue_tag(const IValue& value) noexcept {
  return value.tagKind();
}

inline bool ivalue_to_bool(const IValue& value) {
  return value.toBool();
}

inline int64_t ivalue_to_int(const IValue& value) {
  return value.toInt();
}

inline double ivalue_to_float(const IValue& value) {
  return value.toDouble();
}

inline rust::String ivalue_to_str(const IValue& value) {
  return rust::String::lossy(value.toStringRef());
}

inline c10::Device ivalue_to_device(const IValue& value) {
  return value.toDevice();
}

inline TensorImpl* ivalue_to_tensor(const IValue& value) {
  return value.unsafeToTensorImpl();
}

inline size_t ivalue_len(const IValue& list) {
  return list.toListRef().size();
}

inline IValue* ivalue_item(const IValue& list, size_t index) {
  return ivalue_copy(list.toListRef().at(index));
}

inline rust::String ivalue_symbol(const IValue& value) {
  return rust::String::lossy(c10::str(value.toSymInt()));
}

}  // namespace rtorchptr
