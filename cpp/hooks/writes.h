// A kernel in front of each of torch's operators that write, which refuses to write under a guard.
#pragma once

#include <ATen/ops/add_ops.h>
#include <ATen/ops/addcdiv_ops.h>
#include <ATen/ops/addcmul_ops.h>
#include <ATen/ops/clamp_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/lerp_ops.h>
#include <ATen/ops/masked_fill_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/relu_ops.h>
#include <ATen/ops/sqrt_ops.h>
#include <ATen/ops/sub_ops.h>
#include <ATen/ops/zero_ops.h>

#include "rtorchptr/cpp/hooks/copies.h"
#include "rtorchptr/cpp/hooks/kernels.h"
#include "rtorchptr/cpp/outputs.h"

namespace rtorchptr::hooks {

template <typename Next>
void write_checked(const WrittenArguments& written, const OperatorHandle& op, Stack& stack,
                   const Next& next) {
  const auto outs = written.check(torch::jit::last(stack, op.schema().arguments().size()));
  outs.empty() ? next() : Outputs(op.schema(), outs, stack).fill(next);
}

// For an operator that writes only `self`. This is a template of the signature and not of the
// operator, to keep the build short.
template <typename... Rest>
void add_in_place_kernel(const c10::OperatorName& name,
                         at::Tensor& (*redispatch)(DispatchKeySet, at::Tensor&, Rest...)) {
  const WrittenArguments written(*c10::Dispatcher::singleton().findSchema(name));
  add_typed_kernel(name, [=](DispatchKeySet keys, at::Tensor& self, Rest... rest) -> at::Tensor& {
    if (is_near_guard(self)) {
      written.check(Stack{self, rest...});
    }
    return redispatch(later(keys), self, rest...);
  });
}

template <typename... Ops>
void add_in_place_kernels(std::unordered_set<c10::OperatorName>& done) {
  const auto add = [&](const c10::OperatorName& name, auto redispatch) {
    if (Next(name).is_the_backend()) {
      add_in_place_kernel(name, redispatch);
      done.insert(name);
    }
  };
  (add({Ops::name, Ops::overload_name}, &Ops::redispatch), ...);
}

// A composite operator is decomposed before `BackendSelect`, yet may resize and write its outputs
// by itself. So we take the place of its own kernel, and call that.
//
// That slot is in use, and another thread may read it half replaced. Both kernels are plain
// functions, with no state in the slot, so any mix of the two is sound.
struct Composite {
  WrittenArguments written;
  c10::SafeKernelFunction original;
};

inline auto& composites = *new std::unordered_map<OperatorHandle, Composite>;

inline void composite_kernel(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const Composite& found = composites.at(op);
  write_checked(found.written, op, *stack, [&] { found.original.callBoxed(op, keys, stack); });
}

inline void hook_writes() {
  // What optimisers and generation loops call most.
  using namespace at::_ops;
  std::unordered_set<c10::OperatorName> typed{add_copy_kernel()};
  add_in_place_kernels<add__Scalar, add__Tensor, addcdiv_, addcmul_, clamp_, div__Scalar,
                       div__Tensor, fill__Scalar, fill__Tensor, lerp__Scalar, masked_fill__Scalar,
                       mul__Scalar, mul__Tensor, relu_, sqrt_, sub__Tensor, zero_>(typed);

  for (const OperatorHandle& op : operators_in("aten")) {
    WrittenArguments written(op);
    if (written.is_empty() || typed.contains(op.operator_name())) {
      continue;
    } else if (is_composite(op)) {
      composites.emplace(op,
                         Composite{written, op.getComputedKernelForDispatchKey(DispatchKey::CPU)});
    } else {
      stand_in_front(op.operator_name(),
                     [written](const OperatorHandle& op, Stack& stack, auto next) {
                       write_checked(written, op, stack, next);
                     });
    }
  }
  // Only now, since their kernel reads the map with no lock.
  for (const auto& [op, _] : composites) {
    add_kernel(op.operator_name(), DispatchKey::CompositeImplicitAutograd,
               torch::CppFunction::makeFromBoxedFunction<composite_kernel>());
  }
}

}  // namespace rtorchptr::hooks
