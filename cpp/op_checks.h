// Checks that some of ATen's operators leave to their callers, which a safe call makes for them.
#pragma once

#include <ATen/core/Tensor.h>

#include "rtorchptr/cpp/op_values.h"

namespace rtorchptr::ops {

// Throws for arguments that would crash the operator.
using Check = void (*)(const c10::FunctionSchema&, c10::ArrayRef<IValue>);

// Null for most.
inline Check check_for(std::string_view) {
  return nullptr;
}

}  // namespace rtorchptr::ops
