#pragma once

#include <torch/csrc/utils/device_lazy_init.h>

#include "rtorchptr/cpp/tensor.h"

// From libtorch_python, whose headers would bring in Python's and pybind11's.
PyObject* THPVariable_Wrap(at::TensorBase&&);
PyObject* THPStorage_Wrap(c10::Storage);
PyObject* THPDevice_New(const c10::Device&);

namespace rtorchptr {

// Rust reads the pointer out of a Python storage.
static_assert(sizeof(c10::Storage) == sizeof(StorageImpl*));

inline Void* tensor_into_python(TensorImpl* tensor) {
  at::TensorBase owned(TensorImplPtr::reclaim(tensor));
  // Rust may have started CUDA, without the part that is written in Python.
  if (tensor->key_set().has_backend(c10::BackendComponent::CUDABit) &&
      !tensor_calls_python(*tensor)) {
    torch::utils::device_lazy_init(c10::kCUDA);
  }
  return THPVariable_Wrap(std::move(owned));
}

inline Void* device_into_python(c10::Device device) {
  return THPDevice_New(device);
}

inline Void* storage_into_python(StorageImpl* storage) {
  return THPStorage_Wrap(c10::intrusive_ptr<StorageImpl>::reclaim(storage));
}

}  // namespace rtorchptr
