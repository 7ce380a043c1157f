// libtorch_python's conversions between Python objects and `IValue`s.
//
// Their header needs pybind11's and Python's. So they are declared here by symbol, over types that
// are passed as pybind11's `handle` and `object` are.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

namespace rtorchptr {

struct BorrowedObject {
  void* pointer;
};

// Having a destructor is what makes it come back through memory. The caller takes the reference.
struct OwnedObject {
  void* pointer;
  ~OwnedObject() {}
};

OwnedObject to_python(c10::IValue) asm("_ZN5torch3jit10toPyObjectEN3c106IValueE");

c10::IValue from_python(BorrowedObject, const c10::TypePtr&, std::optional<int32_t>) asm(
    "_ZN5torch3jit8toIValueEN8pybind116handleERKN3c104Type24SingletonOrSharedTypePtrIS4_"
    "EESt8optionalIiE");

}  // namespace rtorchptr
