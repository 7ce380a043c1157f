// Registering a kernel of ours with the dispatcher.
#pragma once

#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "rtorchptr/cpp/op_autocast.h"
#include "rtorchptr/cpp/op_autograd.h"

namespace rtorchptr::ops {

inline Operator* add_operator(const c10::FunctionSchema& schema, Traits traits, Callbacks rust) {
  const bool mutates = std::ranges::any_of(schema.arguments(), is_mutated);
  auto* const op =
      new Operator{schema, c10::toString(schema.operator_name()), traits, mutates, rust};
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto add = [&](c10::DispatchKey key, auto kernel) {
    op->registrations.push_back(
        dispatcher.registerImpl(schema.operator_name(), key,
                                c10::KernelFunction::makeFromBoxedKernel(
                                    c10::BoxedKernel::makeFromFunctor(std::move(kernel))),
                                std::nullopt, nullptr, kRegisteredByUs));
  };
  // First, so that no thread finds the operator without them.
  if (traits.is_composite) {
    add(c10::DispatchKey::CompositeImplicitAutograd, std::make_unique<Kernel>(*op));
    add(c10::DispatchKey::FuncTorchBatchedDecomposition, std::make_unique<Kernel>(*op));
  } else {
    add(c10::DispatchKey::CompositeExplicitAutograd, std::make_unique<Kernel>(*op));
    for (const c10::DispatchKey key : c10::getRuntimeDispatchKeySet(c10::DispatchKey::Autograd)) {
      add(key, std::make_unique<AutogradKernel>(*op));
    }
  }
  if (traits.autocast) {
    for (const c10::DispatchKey key : c10::autocast_dispatch_keyset) {
      add(key, std::make_unique<AutocastKernel>(*traits.autocast));
    }
  }
  std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  if (!traits.is_pure) {
    // This keeps the compiler from merging two calls, or folding one into a constant.
    tags.push_back(at::Tag::nondeterministic_seeded);
  }
  op->registrations.push_back(dispatcher.registerDef(schema, kRegisteredByUs, std::move(tags)));
  return op;
}

inline std::unique_ptr<Formula> formula_of(const Value& backward,
                                           const c10::FunctionSchema& schema) {
  if (backward.tag == Tag::None) {
    return nullptr;
  }
  const auto places = [&](const Value& list, size_t end) {
    std::vector<size_t> all;
    for (const Value& place : list.items()) {
      TORCH_CHECK(all.emplace_back(place.first) < end, "the backward of ", schema.name(),
                  " names a value that it does not have");
    }
    return all;
  };
  const auto parts = backward.items();
  const size_t arguments = schema.arguments().size(), results = schema.returns().size();
  return std::make_unique<Formula>(Formula{torch::jit::parseName(std::string(parts[0].text())),
                                           places(parts[1], arguments + 2 * results),
                                           places(parts[2], arguments)});
}

inline c10::FunctionSchema with_defaults(const c10::FunctionSchema& schema,
                                         std::span<const Value> defaults) {
  std::vector<c10::Argument> arguments = schema.arguments();
  for (const Value& named : defaults) {
    c10::Argument& it = arguments.at(schema.argumentIndexWithName(named.items()[0].text()).value());
    IValue value;
    TORCH_CHECK(named.items()[1].tag != Tag::Tensor &&
                    Maker{}.make(named.items()[1], *it.real_type(), value),
                "the default of `", it.name(), "` in ", schema.name(), " cannot be ",
                describe(named.items()[1]));
    const auto alias = it.alias_info() ? std::optional(*it.alias_info()) : std::nullopt;
    it = c10::Argument(it.name(), it.type(), it.real_type(), it.N(), std::move(value),
                       it.kwarg_only(), alias);
  }
  return schema.cloneWithArguments(std::move(arguments));
}

// Calls must not overlap. One that fails has changed nothing.
inline rust::String op_define(const Void* definition, const Void* options, const Void* kernel,
                              const Void* shape, const Void* check, decltype(Callbacks::run) run,
                              IsExclusiveFn is_exclusive, decltype(Callbacks::protect) protect,
                              decltype(Callbacks::bind_context) bind_context) {
  using enum c10::BackendComponent;
  static auto& ours = *new std::unordered_map<c10::OperatorName, Operator*>();
  const auto& [text, device, backward] = *static_cast<const Value(*)[3]>(definition);
  const auto option = [&](size_t place) {
    const auto all =
        options ? static_cast<const Value*>(options)->items() : std::span<const Value>();
    return place < all.size() ? all[place] : Value{Tag::None};
  };
  const Traits traits{.is_pure = option(0).first || option(2).first,
                      .is_composite = option(2).first != 0,
                      .autocast = option(3).tag == Tag::DType
                                      ? std::optional(scalar_type(option(3).first))
                                      : std::nullopt};
  c10::FunctionSchema schema =
      with_defaults(torch::jit::parseSchema(std::string(text.text())), option(4).items());
  schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  const c10::OperatorName& name = schema.operator_name();
  TORCH_CHECK(schema.arguments().size() <= 64, name, " has more than 64 arguments");
  auto formula = formula_of(backward, schema);

  const std::string kind(device.tag == Tag::None ? "any device" : device.text());
  c10::BackendComponent backend = InvalidBit;
  if (device.tag != Tag::None) {
    const c10::Device parsed(kind);
    backend = c10::toBackendComponent(c10::computeDispatchKey({}, {}, parsed));
    TORCH_CHECK(!parsed.has_index() && backend != InvalidBit && backend != MetaBit, name,
                " cannot have a kernel for ", kind, ". Name a kind of device, such as cpu or cuda");
  }
  const bool is_new = !ours.contains(name);
  if (is_new) {
    const auto other = c10::Dispatcher::singleton().findSchema(name);
    TORCH_CHECK(!other, name, " is defined already: ", other->debug());
    ours.emplace(name, add_operator(schema, traits, {run, is_exclusive, protect, bind_context}));
  }
  Operator& op = *ours.at(name);
  TORCH_CHECK(op.schema == schema, name, " is registered already as ", op.schema, ", which is not ",
              schema);
  TORCH_CHECK(!op.slot(backend), name, " is registered already for ", kind);
  TORCH_CHECK(op.traits == traits, "every kernel of ", name,
              " must say the same of pure, composite and autocast");
  TORCH_CHECK(!shape || !op.slot(MetaBit), name, " has a shape function already");
  TORCH_CHECK(!formula || !op.backward, name, " has a backward already");
  if (formula) {
    op.backward = formula.release();
  }
  if (shape) {
    op.slot(MetaBit) = shape;
  }
  op.checks[static_cast<size_t>(backend)] = check;
  op.slot(backend) = kernel;
  return is_new ? std::string(text.text()) : "";
}

}  // namespace rtorchptr::ops
