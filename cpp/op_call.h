// Finding an operator, fitting values to its schema, and calling it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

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

// The stack for one overload.
struct Binding {
  // Where there is a `why`, it gets the reason for a misfit.
  bool bind(const c10::FunctionSchema& schema, std::span<const Value> values, bool is_lenient,
            std::string* why) {
    const auto refuse = [&](const auto&... reason) {
      return why && (*why = c10::str(reason...), false);
    };
    const std::vector<c10::Argument>& arguments = schema.arguments();
    c10::SmallVector<const Value*, 16> given(arguments.size());
    bool has_keyword = false;
    for (size_t place = 0; const Value& value : values) {
      if (value.tag != Tag::Named) {
        if (has_keyword) {
          return refuse("a positional argument follows a keyword argument");
        } else if (place == arguments.size() || arguments[place].kwarg_only()) {
          return refuse("it takes ", place, " positional arguments at most");
        }
        given[place++] = &value;
        continue;
      }
      const std::string_view name = value.items()[0].text();
      const size_t found =
          std::ranges::find(arguments, name, &c10::Argument::name) - arguments.begin();
      if (found == arguments.size() || given[found]) {
        return refuse(
            "`", name,
            found == arguments.size() ? "` is none of its arguments" : "` is given twice");
      }
      has_keyword = true;
      given[found] = &value.items()[1];
    }

    stack.clear();
    stack.reserve(std::max(arguments.size(), schema.returns().size()));
    for (size_t place = 0; const c10::Argument& argument : arguments) {
      const Value* value = given[place++];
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
    } else if (!argument.name().starts_with("running_")) [[likely]] {
      return kRead;
    }
    // The normalisations update their statistics in training, and their schemas do not say so.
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

inline uint8_t op_call(const Overloads& overloads, const Void* values, size_t len,
                       rust::Slice<const bool> allowed, std::unique_ptr<Thrown>& thrown,
                       Void* operands, rust::Fn<bool(Void*, const TensorImpl&, uint8_t)> borrow,
                       rust::Fn<void(Void*)> give_back, const Void* sink) {
  Binding binding;
  const auto chosen = binding.choose(overloads, values_at(values, len));
  if (!chosen) {
    return kMisfit;
  } else if (!allowed.empty() && !allowed[*chosen]) {
    return kNotAllowed;
  }
  const Overload* overload = overloads.all[*chosen].get();
  const c10::FunctionSchema& schema = overload->op.schema();
  // A kernel of ours borrows for itself.
  for (size_t place = 0; !overload->is_ours && place < binding.stack.size(); ++place) {
    bool is_lent = true;
    each_tensor(binding.stack[place], [&](const at::Tensor& tensor) {
      is_lent = is_lent && borrow(operands, *tensor.unsafeGetTensorImpl(),
                                  overload->is_view ? kView
 : binding.use_of(schema, schema.arguments()[place]));
    });
    if (!is_lent) {
      return kRefused;
    }
  }
  try {
    if (overload->check && !allowed.empty()) {
      overload->check({schema, binding.stack});
    }
    overload->op.callBoxed(binding.stack);
  } catch (const std::exception&) {
    thrown = std::make_unique<Thrown>();
    return kThrown;
  }
  give_back(operands);

  Viewer viewer;
  c10::SmallVector<Value, 4> results;
  for (size_t place = 0; const IValue& result : binding.stack) {
    const bool is_declared = place < schema.returns().size();
    results.push_back(viewer.view(
        result, is_declared ? *schema.returns()[place++].real_type() : *c10::AnyType::get()));
  }
  const Value all = results.empty()       ? Value{Tag::None}
                    : results.size() == 1 ? results[0]
                                          : Value::at(Tag::List, results.data(), results.size());
  static_cast<const Sink*>(sink)->accept(static_cast<const Sink*>(sink)->context, &all, 1);
  return kDone;
}

}  // namespace rtorchptr::ops
