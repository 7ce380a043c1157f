// Running an operator that has `out=` arguments.
//
// Which elements it writes is known only afterwards, since it may give an output another shape in
// the same storage. So where that could do harm, it writes to a temporary copy, which is checked
// and then copied.
#pragma once

#include "rtorchptr/cpp/placement.h"
#include "rtorchptr/cpp/written_arguments.h"

namespace rtorchptr::hooks {

class Outputs {
 public:
  // Puts the temporaries on the stack, whose last values are the arguments.
  Outputs(const c10::FunctionSchema& schema, c10::ArrayRef<size_t> indices,
          torch::jit::Stack& stack)
      : schema_(schema), stack_(stack) {
    bool is_at_risk = false;
    for (const size_t index : indices) {
      for_each_tensor(argument(index), [&](const at::Tensor& tensor) {
        all_.push_back({tensor, index, Placement(tensor), {}});
        is_at_risk = is_at_risk || is_near_guard(tensor) || must_keep_shape(tensor);
      });
    }
    if (is_at_risk) {
      substitute(indices);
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

  c10::IValue& argument(size_t index) const {
    return torch::jit::peek(stack_, index, schema_.arguments().size());
  }

  // For every output, so that none is written if one is refused.
  void substitute(c10::ArrayRef<size_t> indices) {
    Output* next = all_.begin();
    for (const size_t index : indices) {
      c10::List<at::Tensor> given;
      for_each_tensor(argument(index), [&](const at::Tensor& tensor) {
        given.push_back(host_storage(tensor) ? next->temporary = tensor.clone() : tensor);
        ++next;
      });
      if (!given.empty()) {
        argument(index) = argument(index).isList() ? c10::IValue(given) : c10::IValue(given.get(0));
      }
    }
  }

  void prepare(const Output& output) const {
    const auto& [tensor, index, _, result] = output;
    if (tensor.sizes() != result.sizes()) {
      TORCH_CHECK(!must_keep_shape(tensor), "the result of ", schema_.operator_name(),
                  " has shape ", result.sizes(), ", so it cannot be written to a source of shape ",
                  tensor.sizes());
      tensor.resize_(result.sizes());
      if (result.is_non_overlapping_and_dense()) {
        tensor.as_strided_(result.sizes(), result.strides());
      }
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
