#pragma once

#include "rtorchptr/cpp/tensor.h"

// From libtorch_python, whose headers would bring in Python's and pybind11's.
PyObject* THPVariable_Wrap(at::TensorBase&&);
PyObject* THPStorage_Wrap(c10::Storage);

namespace rtorchptr {

// Rust reads the pointer out of a Python storage.
static_assert(sizeof(c10::Storage) == sizeof(StorageImpl*));

inline Void* tensor_into_python(TensorImpl* tensor) {
  return THPVariable_Wrap(at::TensorBase(TensorImplPtr::reclaim(tensor)));
}

inline Void* storage_into_python(StorageImpl* storage) {
  return THPStorage_Wrap(c10::intrusive_ptr<StorageImpl>::reclaim(storage));
}

}  // namespace rtorchptr
