// Running an operator that has `out=` arguments.
//
// Which elements it writes is known only afterwards, since it may give an output another shape in
// the same storage. So where that could do harm, it writes to a temporary tensor, which is checked
// and then copied.
#pragma once

#include <ATen/ops/empty_like.h>

#include "rtorchptr/cpp/placement.h"
#include "rtorchptr/cpp/written_arguments.h"

namespace rtorchptr::hooks {

class Outputs {
 public:
  // Puts the temporaries on the stack, whose last values are the arguments.
  Outputs(const c10::FunctionSchema& schema, c10::ArrayRef<size_t> indices,
          torch::jit::Stack& stack)
      : schema_(schema), stack_(stack) {
    for (const size_t index : indices) {
      c10::IValue& argument = torch::jit::peek(stack, index, schema.arguments().size());
      if (argument.isTensor()) {
        add(argument, index);
      } else if (argument.isTensorList()) {
        c10::List<at::Tensor> list;
        for (c10::IValue item : argument.toListRef()) {
          add(item, index);
          list.push_back(std::move(item).toTensor());
        }
        argument = std::move(list);
      }
    }
  }

  // Has `next` make the call. If that fails or is refused, each output keeps its old shape.
  template <typename Next>
  void fill(const Next& next) try {
    next();
    for (const Output& output : all_) {
      if (output.temporary.defined()) {
        prepare(output);
      }
    }
    for (const Output& output : all_) {
      if (output.temporary.defined()) {
        deliver(output);
      }
    }
  } catch (...) {
    for (const Output& output : all_) {
      output.before.restore();
    }
    throw;
  }

 private:
  struct Output {
    at::Tensor tensor;
    size_t index;
    Placement before;
    at::Tensor temporary;
  };

  // With another shape it would write into the gaps, which are not its source's.
  static bool must_keep_shape(const at::Tensor& tensor) {
    return is_wrapped_with_gaps(tensor) && !tensor.storage().resizable();
  }

  void add(c10::IValue& argument, size_t index) {
    const at::Tensor& tensor = argument.toTensor();
    Output& output = all_.emplace_back(Output{tensor, index, Placement(tensor), {}});
    if (is_near_guard(tensor) || must_keep_shape(tensor)) {
      argument = output.temporary = at::empty_like(tensor);
    }
  }

  void prepare(const Output& output) const {
    const auto& [tensor, index, _, result] = output;
    if (tensor.sizes() != result.sizes()) {
      TORCH_CHECK(!must_keep_shape(tensor), "the result of ", schema_.operator_name(),
                  " has shape ", result.sizes(), ", so it cannot be written to a source of shape ",
                  tensor.sizes());
      tensor.resize_(result.sizes()).as_strided_(result.sizes(), result.strides());
    }
    if (const std::string guarded = guarded_elements(tensor); !guarded.empty()) {
      refuse(schema_, index, guarded);
    }
  }

  void deliver(const Output& output) const {
    output.tensor.copy_(output.temporary);
    for (c10::IValue& result : std::span(stack_).last(schema_.returns().size())) {
      if (result.isTensor() && result.toTensor().is_same(output.temporary)) {
        result = output.tensor;
      }
    }
  }

  const c10::FunctionSchema& schema_;
  torch::jit::Stack& stack_;
  c10::SmallVector<Output, 2> all_;
};

}  // namespace rtorchptr::hooks
