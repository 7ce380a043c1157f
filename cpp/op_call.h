// Finding an operator, fitting values to its schema, and calling it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "rtorchptr/cpp/access.h"
#include "rtorchptr/cpp/hooks/operator_index.h"
#include "rtorchptr/cpp/op_errors.h"
#include "rtorchptr/cpp/written_arguments.h"

namespace rtorchptr::ops {

inline std::unique_ptr<Overloads> op_find(rust::Str name, rust::Str overload, bool takes_any) {
  auto found = std::make_unique<Overloads>(Index::find(std::string(name)));
  std::erase_if(found->all, [&](const auto& it) {
    return !takes_any && it->op.schema().overload_name() != std::string(overload);
  });
  return found->all.empty() ? nullptr : std::move(found);
}

// Each overload's own name, such as "Tensor".
inline rust::Vec<rust::String> op_overload_names(const Overloads& overloads) {
  rust::Vec<rust::String> names;
  for (const auto& overload : overloads.all) {
    const std::string& name = overload->op.schema().overload_name();
    names.push_back(name.empty() ? "default" : name);
  }
  return names;
}

inline rust::Vec<rust::String> op_names() {
  rust::Vec<rust::String> names;
  for (const c10::OperatorName& it : c10::Dispatcher::singleton().getAllOpNames()) {
    names.push_back(rust::String::lossy(it.name));
  }
  return names;
}

inline bool op_is_ours(const Overloads& overloads) noexcept {
  return std::ranges::all_of(overloads.all, &Overload::is_ours);
}

// `src/ffi/op_call.rs` has the same.
enum Use : uint8_t { kRead, kWrite, kResize, kView };
enum Outcome : uint8_t { kDone, kMisfit, kRefused, kNotAllowed, kThrown };

struct Operand {
  const TensorImpl* tensor;
  Use use;

  bool operator==(const Operand&) const = default;
};

// The stack for one overload.
struct Binding {
  // Where there is a `why`, it gets the reason for a misfit.
  bool bind(const c10::FunctionSchema& schema, std::span<const Value> values, bool is_lenient,
            std::string* why) {
    const auto refuse = [&](const auto&... reason) {
      return why && (*why = c10::str(reason...), false);
    };
    const std::vector<c10::Argument>& arguments = schema.arguments();
    const auto first_keyword = std::ranges::find(values, Tag::Named, &Value::tag);
    const size_t positional = first_keyword - values.begin();
    const auto keywords = values.subspan(positional);
    if (positional > 0 &&
        (positional > arguments.size() || arguments[positional - 1].kwarg_only())) {
      return refuse("it takes ", std::ranges::count(arguments, false, &c10::Argument::kwarg_only),
                    " positional arguments at most");
    }
    const auto name_of = [](const Value& keyword) { return keyword.items()[0].text(); };
    for (const Value& keyword : keywords) {
      if (keyword.tag != Tag::Named) {
        return refuse("a positional argument follows a keyword argument");
      }
      const std::string_view name = name_of(keyword);
      const size_t place =
          std::ranges::find(arguments, name, &c10::Argument::name) - arguments.begin();
      if (place == arguments.size()) {
        return refuse("`", name, "` is none of its arguments");
      } else if (place < positional || &*std::ranges::find(keywords, name, name_of) != &keyword) {
        return refuse("`", name, "` is given twice");
      }
    }
    const auto given = [&](size_t place) -> const Value* {
      if (place < positional) {
        return &values[place];
      }
      const auto found = std::ranges::find(keywords, arguments[place].name(), name_of);
      return found == keywords.end() ? nullptr : &found->items()[1];
    };

    stack.clear();
    stack.reserve(std::max(arguments.size(), schema.returns().size()));
    for (size_t place = 0; const c10::Argument& argument : arguments) {
      const Value* value = given(place++);
      if (!value && !argument.default_value()) {
        return refuse("`", argument.name(), "` is missing");
      } else if (!value) {
        stack.push_back(*argument.default_value());
      } else if (!make(*value, argument, is_lenient, stack.emplace_back())) {
        return refuse("`", argument.name(), "` takes ", argument.real_type()->repr_str(), ", not ",
                      describe(*value));
      }
    }
    return true;
  }

  static bool make(const Value& value, const c10::Argument& argument, bool is_lenient,
                   IValue& made) {
    if (value.tag == Tag::Tensor && argument.type()->kind() == TypeKind::TensorType) [[likely]] {
      made = at::Tensor(share(*reinterpret_cast<TensorImpl*>(value.first)));
      return true;
    }
    const Maker maker{.takes_numbers_as_tensors = is_lenient && !is_mutated(argument)};
    if (maker.make(value, *argument.real_type(), made)) {
      return true;
    }
    // As in Python, one number does for an `int[2]`, and failing all else for a list of any length.
    const size_t count = value.tag == Tag::Int ? argument.N().value_or(is_lenient) : 0;
    const c10::SmallVector<Value, 4> repeated(count, value);
    return !repeated.empty() && maker.make(Value::at(Tag::List, repeated.data(), repeated.size()),
                                           *argument.real_type(), made);
  }

  // Its place among them.
  std::optional<size_t> choose(const Overloads& overloads, std::span<const Value> values) {
    for (const bool is_lenient : {false, true}) {
      for (size_t place = 0; const auto& overload : overloads.all) {
        if (overload->is_live && bind(overload->op.schema(), values, is_lenient, nullptr)) {
          return place;
        }
        ++place;
      }
    }
    return std::nullopt;
  }

  Use use_of(const c10::FunctionSchema& schema, const c10::Argument& argument) const {
    if (is_mutated(argument)) {
      return argument.kwarg_only() || schema.name() == hooks::kResizesSelf ? kResize : kWrite;
    } else if (!may_be_written(argument)) {
      return kRead;
    }
    auto flag = schema.argumentIndexWithName("training");
    flag = flag ? flag : schema.argumentIndexWithName("use_input_stats");
    return flag && stack[*flag].isBool() && stack[*flag].toBool() ? kWrite : kRead;
  }

  torch::jit::Stack stack;
};

inline std::span<const Value> values_at(const Void* values, size_t len) {
  return {static_cast<const Value*>(values), len};
}

inline rust::String op_explain(const Overloads& overloads, const Void* values, size_t len) {
  std::string all, why;
  for (const auto& overload : overloads.all) {
    if (overload->is_live &&
        !Binding().bind(overload->op.schema(), values_at(values, len), true, &why)) {
      all += c10::str("\n  ", overload->op.schema(), ": ", why);
    }
  }
  return rust::String::lossy(all.empty() ? " it, since it has been deleted" : ":" + all);
}

inline uint8_t op_call(rust::Fn<bool(Void*, const Void*, size_t)> borrow, Void* state,
                       const Overloads& overloads, const Void* values, size_t len,
                       rust::Slice<const bool> allowed, std::unique_ptr<Thrown>& thrown,
                       const Void* sink) {
  Binding binding;
  const auto chosen = binding.choose(overloads, values_at(values, len));
  if (!chosen) {
    return kMisfit;
  } else if (!allowed.empty() && !allowed[*chosen]) {
    return kNotAllowed;
  }
  const Overload* overload = overloads.all[*chosen].get();
  const c10::FunctionSchema& schema = overload->op.schema();
  c10::SmallVector<Operand, 8> operands;
  // A kernel of ours borrows for itself.
  for (size_t place = 0; !overload->is_ours && place < binding.stack.size(); ++place) {
    each_tensor(binding.stack[place], [&](const at::Tensor& tensor) {
      const Use use = overload->only_reads ? kRead
                      : overload->is_view  ? kView
                                           : binding.use_of(schema, schema.arguments()[place]);
      const Operand next{tensor.unsafeGetTensorImpl(), use};
      if (operands.empty() || operands.back() != next) {
        operands.push_back(next);
      }
    });
  }
  if (!operands.empty() && !borrow(state, operands.data(), operands.size())) {
    return kRefused;
  }
  try {
    // A tensor with symbolic sizes has no elements to overrun, and a check would fix those sizes.
    const auto is_symbolic = [](const Operand& it) {
      return it.tensor->has_symbolic_sizes_strides();
    };
    if (overload->check && !allowed.empty() && std::ranges::none_of(operands, is_symbolic)) {
      overload->check({schema, binding.stack});
    }
    // Autograd has nothing to do for such tensors, and each of ATen's inner calls would ask again.
    const auto is_unobserved = [](const Operand& it) { return tensor_is_unobserved(*it.tensor); };
    std::optional<at::AutoDispatchBelowAutograd> below;
    if (overload->is_atens && !operands.empty() && std::ranges::all_of(operands, is_unobserved)) {
      below.emplace();
    }
    overload->op.callBoxed(binding.stack);
  } catch (const std::exception&) {
    thrown = std::make_unique<Thrown>();
    return kThrown;
  }
  borrow(state, operands.data(), 0);

  const auto send = [sink = static_cast<const Sink*>(sink)](const Value& value) {
    sink->accept(sink->context, &value, 1);
    return kDone;
  };
  Viewer viewer;
  const auto view = [&](size_t place) {
    const bool is_declared = place < schema.returns().size();
    return viewer.view(binding.stack[place],
                       is_declared ? *schema.returns()[place].real_type() : *c10::AnyType::get());
  };
  if (binding.stack.size() <= 1) {
    return send(binding.stack.empty() ? Value{Tag::None} : view(0));
  }
  c10::SmallVector<Value, 4> results;
  while (results.size() < binding.stack.size()) {
    results.push_back(view(results.size()));
  }
  return send(Value::at(Tag::List, results.data(), results.size()));
}

}  // namespace rtorchptr::ops
