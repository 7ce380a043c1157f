// Which arguments an operator of torch's writes: what its schema says, and the exceptions.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "rtorchptr/cpp/indexed_writes.h"

namespace rtorchptr::hooks {

// An argument that is written if and only if another is true or is given, whatever the schema says.
struct Exception {
  std::string_view op;
  std::string_view argument;
  // Empty for always.
  std::string_view condition;
};

inline constexpr Exception kExceptions[] = {
    {"aten::native_batch_norm", "running_mean", "training"},
    {"aten::native_batch_norm", "running_var", "training"},
    {"aten::_native_batch_norm_legit", "running_mean", "training"},
    {"aten::_native_batch_norm_legit", "running_var", "training"},
    {"aten::batch_norm_update_stats", "running_mean", ""},
    {"aten::batch_norm_update_stats", "running_var", ""},
    {"aten::rrelu_with_noise", "noise", "training"},
    {"aten::rrelu_with_noise_", "noise", "training"},
    {"aten::_fused_adagrad_", "grads", "grad_scale"},
    {"aten::_fused_adam_", "grads", "grad_scale"},
    {"aten::_fused_adamw_", "grads", "grad_scale"},
    {"aten::_fused_sgd_", "grads", "grad_scale"}};

// These change only metadata, or write only through other operators, which are checked in turn.
inline constexpr std::string_view kWriteNothingThemselves[] = {
    "aten::_resize_output_", "aten::embedding_renorm_", "aten::fill_diagonal_",
    "aten::record_stream", "aten::shallow_copy_data_"};

// It gives `self` the shape of its result, as if that were an `out=`.
inline constexpr std::string_view kResizesSelf = "aten::addbmm_";

inline bool is_composite(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
}

class WrittenArguments {
 public:
  explicit WrittenArguments(const c10::OperatorHandle& op) : op_(op) {
    const c10::FunctionSchema& schema = op.schema();
    const std::string& name = schema.name();
    if (op.hasTag(at::Tag::inplace_view) || std::ranges::count(kWriteNothingThemselves, name)) {
      return;
    }
    // A composite that works in place calls other operators, except for these.
    const bool delegates = is_composite(op) && !name.starts_with("aten::_sobol_engine_");
    for (const size_t index : c10::irange(schema.arguments().size())) {
      const c10::Argument& argument = schema.arguments()[index];
      const auto* exception = std::ranges::find_if(kExceptions, [&](const Exception& it) {
        return it.op == name && it.argument == argument.name();
      });
      if (exception != std::end(kExceptions)) {
        in_place_.push_back({index, schema.argumentIndexWithName(exception->condition)});
      } else if (argument.is_out() || (index == 0 && name == kResizesSelf)) {
        outs_.push_back(index);
      } else if (argument.alias_info() && argument.alias_info()->isWrite() && !delegates) {
        in_place_.push_back({index, std::nullopt});
      }
    }
  }

  bool is_empty() const { return in_place_.empty() && outs_.empty(); }

  // Throws if a guard has an element that the call would write in place. Returns the indices of the
  // `out=` arguments that are left to check.
  c10::ArrayRef<size_t> check(Arguments arguments) const {
    for (const auto& [index, condition] : in_place_) {
      if (!condition || is_set(arguments[*condition])) {
        for_each_tensor(arguments[index],
                        [&](const at::Tensor& tensor) { check(tensor, index, arguments); });
      }
    }
    // Some indexed writes call their `out=` form, with `self` as the output.
    if (outs_.size() == 1 && arguments[0].isTensor() && arguments[0].is(arguments[outs_[0]]) &&
        is_near_guard(arguments[0].toTensor()) && selection_of(op_.schema().name(), arguments)) {
      check(arguments[0].toTensor(), outs_[0], arguments);
      return {};
    }
    return outs_;
  }

 private:
  struct InPlace {
    size_t index;
    std::optional<int> condition;
  };

  static bool is_set(const c10::IValue& value) {
    return value.isBool() ? value.toBool() : value.isTensor() && value.toTensor().defined();
  }

  void check(const at::Tensor& tensor, size_t index, Arguments arguments) const {
    const std::string guarded = guarded_elements(tensor);
    if (guarded.empty()) {
      return;
    }
    const Select select = tensor.dim() > 0 ? selection_of(op_.schema().name(), arguments) : nullptr;
    if (!select || selects_guarded(tensor, select, arguments)) {
      refuse(op_.schema(), index, guarded);
    }
  }

  c10::OperatorHandle op_;
  std::vector<InPlace> in_place_;
  std::vector<size_t> outs_;
};

}  // namespace rtorchptr::hooks
