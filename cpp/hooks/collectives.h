// A kernel in front of each of `torch.distributed`'s operators that write.
//
// Their schemas do not say so, but the name of each ends in an underscore, and it writes its first
// argument.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rtorchptr/cpp/guarded.h"
#include "rtorchptr/cpp/hooks/kernels.h"

namespace rtorchptr::hooks {

// gloo takes the tensors of these as contiguous without checking, and so reaches other elements.
inline constexpr std::string_view kIgnoreStrides[] = {"c10d::allreduce_", "c10d::alltoall_base_",
                                                      "c10d::broadcast_", "c10d::reduce_",
                                                      "c10d::scatter_"};

inline bool is_root_of_broadcast(std::string_view name, c10::ArrayRef<c10::IValue> arguments) {
  if (name != "c10d::broadcast_") {
    return false;
  }
  // `toCustomClass` would need a symbol that a torch without `distributed` lacks.
  const auto group = arguments[1].toObjectRef().getSlot(0).toCapsule();
  return static_cast<const c10d::ProcessGroup&>(*group).getRank() == arguments[2].toInt();
}

inline void check_collective(const c10::FunctionSchema& schema,
                             c10::ArrayRef<c10::IValue> arguments) {
  if (std::ranges::count(kIgnoreStrides, schema.name())) {
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        TORCH_CHECK(!is_wrapped_with_gaps(tensor) &&
                        (!is_near_guard(tensor) || tensor.is_non_overlapping_and_dense()),
                    schema.name(), " ignores strides, and would reach the bytes between this ",
                    "tensor's elements. Pass a contiguous tensor");
      });
    }
  }
  for_each_tensor(arguments[0], [&](const at::Tensor& tensor) {
    const std::string guarded = guarded_elements(tensor);
    if (!guarded.empty() && !is_root_of_broadcast(schema.name(), arguments)) {
      refuse(schema, 0, guarded);
    }
  });
}

inline void hook_collectives(HasGuardFn has_guard, DescribeFn describe) {
  borrow_table.emplace(BorrowTable{has_guard, describe});
  for (const OperatorHandle& op : operators_in("c10d")) {
    if (op.schema().name().ends_with('_')) {
      stand_in_front(op.operator_name(), [](const OperatorHandle& op, Stack& stack, auto next) {
        check_collective(op.schema(), torch::jit::last(stack, op.schema().arguments().size()));
        next();
      });
    }
  }
}

}  // namespace rtorchptr::hooks
