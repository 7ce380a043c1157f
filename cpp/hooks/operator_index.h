// A listener on the dispatcher, which keeps the overloads of each operator by name.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/LeftRight.h>

#include "rtorchptr/cpp/op_checks.h"

namespace rtorchptr::ops {

// Whether it reads no element. A schema cannot say: `reshape` has the same, and may copy.
inline bool only_makes_a_view(const c10::OperatorName& op) {
  constexpr std::string_view kNames[] = {
      "alias",  "chunk",     "detach", "diagonal",  "expand", "expand_as",        "movedim",
      "narrow", "permute",   "select", "slice",     "split",  "split_with_sizes", "squeeze",
      "t",      "transpose", "unbind", "unflatten", "unfold", "unsqueeze",        "view",
      "view_as"};
  const std::string_view name = op.name;
  // `narrow.Tensor` reads its start.
  return name.starts_with("aten::") && std::ranges::count(kNames, name.substr(6)) &&
         !(name == "aten::narrow" && op.overload_name == "Tensor");
}

// The normalisations update their statistics in training, and their schemas do not say so.
inline bool may_be_written(const c10::Argument& argument) {
  return is_mutated(argument) || argument.name().starts_with("running_");
}

// The handle dangles once Python has deleted the library that defined the operator.
struct Overload {
  explicit Overload(const c10::OperatorHandle& op)
      : op(op),
        is_ours(op.debug() == kRegisteredByUs),
        is_atens(op.operator_name().name.starts_with("aten::")),
        is_view(only_makes_a_view(op.operator_name())),
        only_reads(!is_view && std::ranges::none_of(op.schema().arguments(), may_be_written)),
        check(check_for(op.operator_name().name)) {}

  const c10::OperatorHandle op;
  const bool is_ours;
  const bool is_atens;
  const bool is_view;
  const bool only_reads;
  const Check check;
  std::atomic<bool> is_live = true;
};

// In the order of their registration, which is how Python tries them too.
struct Overloads {
  std::vector<std::shared_ptr<Overload>> all;
};

// The dispatcher can list a name's overloads only by copying every name that it has.
class Index final : public c10::OpRegistrationListener {
 public:
  static Overloads find(const std::string& name) {
    static const auto* const listening = [] {
      auto owned = std::make_unique<Index>();
      const Index* index = owned.get();
      return new std::pair(index,
                           c10::Dispatcher::singleton().addRegistrationListener(std::move(owned)));
    }();
    return listening->first->names_.read([&](const Names& names) {
      const auto found = names.find(name);
      return found == names.end() ? Overloads{} : found->second;
    });
  }

  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    const auto overload = std::make_shared<Overload>(op);
    names_.write([&](Names& names) { names[op.operator_name().name].all.push_back(overload); });
  }

  void onOperatorDeregistered(const c10::OperatorHandle& op) override {
    names_.write([&](Names& names) {
      const auto found = names.find(op.operator_name().name);
      std::erase_if(found->second.all,
                    [&](const auto& it) { return it->op == op && !(it->is_live = false); });
      if (found->second.all.empty()) {
        names.erase(found);
      }
    });
  }

 private:
  using Names = std::unordered_map<std::string, Overloads>;
  c10::LeftRight<Names> names_;
};

}  // namespace rtorchptr::ops
