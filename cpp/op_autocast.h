// Autocast for an operator of ours that asks for it.
#pragma once

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "rtorchptr/cpp/op_values.h"

namespace rtorchptr::ops {

// It runs above autograd, which so records each cast.
class AutocastKernel final : public c10::OperatorKernel {
 public:
  explicit AutocastKernel(c10::ScalarType dtype) : dtype_(dtype) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const auto cast = [&](const at::Tensor& tensor) {
      // A tensor has the autocast key of its device, and `keys` has those that are on.
      const bool is_on = tensor.key_set().has_any(keys & c10::autocast_dispatch_keyset);
      return is_on ? at::autocast::cached_cast(dtype_, tensor, tensor.device().type()) : tensor;
    };
    auto value = stack->end() - std::ssize(handle.schema().arguments());
    for (const c10::Argument& declared : handle.schema().arguments()) {
      // A write to a cast would be lost.
      if (!is_mutated(declared)) {
        *value = map_tensors(*value, cast);
      }
      ++value;
    }
    handle.callBoxed(stack);
  }

 private:
  const c10::ScalarType dtype_;
};

}  // namespace rtorchptr::ops
