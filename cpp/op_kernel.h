// What torch calls for an operator of ours, below autograd.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include "rtorchptr/cpp/access.h"
#include "rtorchptr/cpp/op_errors.h"
#include "rtorchptr/cpp/op_results.h"

namespace rtorchptr::ops {

// What Rust does for a kernel. `src/ffi/op_define.rs` describes each.
struct Callbacks {
  rust::Fn<void(const Void*, const Void*, size_t, const Void*)> run;
  IsExclusiveFn is_exclusive;
  rust::Fn<bool(const TensorImpl&)> protect;
  rust::Fn<void(c10::Device)> bind_context;
};

// The `LIST` of a `Definition`'s `backward`.
struct Formula {
  c10::OperatorName name;
  std::vector<size_t> sources;
  std::vector<size_t> targets;
};

// What every kernel of one operator must agree on.
struct Traits {
  bool is_pure;
  bool is_composite;
  std::optional<c10::ScalarType> autocast;

  bool operator==(const Traits&) const = default;
};

// It is never freed. Each pointer is set once, maybe while other threads are calling the operator.
struct Operator {
  using ByBackend = std::array<std::atomic<const Void*>, c10::num_backends + 1>;

  const c10::FunctionSchema schema;
  const std::string name;
  const Traits traits;
  const bool mutates;
  const Callbacks rust;
  // That of no backend takes any device, and that of Meta is the shape function.
  ByBackend kernels{};
  // What refuses the arguments that each kernel would, given only their shapes.
  ByBackend checks{};
  std::atomic<const Formula*> backward = nullptr;
  // Destroying one would take its part out of the dispatcher.
  std::vector<c10::RegistrationHandleRAII> registrations{};

  std::atomic<const Void*>& slot(c10::BackendComponent backend) {
    return kernels[static_cast<size_t>(backend)];
  }
};

// It is registered for every backend, which leaves Meta free for Python's `register_fake`.
class Kernel final : public c10::OperatorKernel {
 public:
  explicit Kernel(Operator& op) : op_(op) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const auto arguments = std::span(*stack).last(op_.schema.arguments().size());
    Results results = op_.traits.is_composite ? run_composite(arguments)
                      : keys.highestBackendKey() == c10::BackendComponent::MetaBit
                          ? run_on_shapes(handle, arguments)
                          : run(keys.highestBackendKey(), arguments);
    stack->resize(stack->size() - arguments.size());
    std::ranges::move(results, std::back_inserter(*stack));
  }

 private:
  using Arguments = std::span<IValue>;
  using Results = c10::SmallVector<IValue, 4>;

  Results run(c10::BackendComponent backend, Arguments arguments) const {
    using enum c10::BackendComponent;
    backend = backend == InvalidBit ? CPUBit : backend;
    const Void* kernel = op_.slot(backend);
    kernel = kernel ? kernel : op_.slot(InvalidBit).load();
    TORCH_CHECK_NOT_IMPLEMENTED(
        kernel, op_.name, " has no kernel for ",
        c10::dispatchKeyToDeviceType(
            c10::toRuntimePerBackendFunctionalityKey(c10::DispatchKey::Dense, backend)),
        " tensors");
    // A `NoGradGuard` would look the thread's state up three times.
    c10::AutogradState& state = c10::AutogradState::get_tls_state();
    const auto restore =
        c10::make_scope_exit([&, was = state.get_grad_mode()] { state.set_grad_mode(was); });
    state.set_grad_mode(false);
    // With grad off, autocast would put a weight's cast in its cache with no history, and the next
    // layer to use that weight would lose its gradient.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    if (op_.mutates) {
      prepare_mutation(arguments);
    }
    c10::OptionalDeviceGuard device;
    c10::SmallVector<std::pair<const at::Tensor*, size_t>, 8> users;
    for (const IValue& argument : arguments) {
      each_tensor(argument, [&](const at::Tensor& tensor) {
        users.emplace_back(&tensor, users_of_storage(tensor));
        if (!tensor.is_cpu() && !device.original_device()) {
          device.reset_device(tensor.device());
        }
      });
    }
    // The guard does nothing if the index is right already, as 0 is on a new thread.
    if (const auto current = device.current_device(); current && current->is_cuda()) {
      op_.rust.bind_context(*current);
    }

    Results results = results_of(kernel, arguments, nullptr);
    if (!results.empty()) {
      finish(arguments, results);
    }
    for (const auto& [tensor, before] : users) {
      TORCH_CHECK_BUFFER(
          users_of_storage(*tensor) <= before || op_.rust.protect(*tensor->unsafeGetTensorImpl()),
          op_.name, " has kept a WriteGuard on memory that compiled code is going to use again. ",
          "Drop the guard before the kernel returns");
    }
    return results;
  }

  // It runs in the caller's modes, on whatever kind of tensor that has.
  Results run_composite(Arguments arguments) const {
    if (op_.mutates) {
      prepare_mutation(arguments);
    }
    Results results = results_of(op_.slot(c10::BackendComponent::InvalidBit), arguments, nullptr);
    // The schema says that no result is a view of an argument, and an exported program relies on
    // it.
    const auto unaliased = [&](const at::Tensor& result) {
      bool is_alias = false;
      for (const IValue& argument : arguments) {
        each_tensor(argument, [&](const at::Tensor& it) {
          is_alias |= base_of(it).is_same(base_of(result)) || IValue(it).isAliasOf(result);
        });
      }
      return is_alias ? result.clone() : result;
    };
    for (IValue& result : results) {
      result = map_tensors(result, unaliased);
    }
    return results;
  }

  // Each guard is one.
  static size_t users_of_storage(const at::Tensor& tensor) {
    return tensor.unsafeGetTensorImpl()->unsafe_storage().use_count();
  }

  // An argument that is only read gets a copy of any elements that the kernel may change. Inductor
  // passes one buffer as both, where the program had a tensor and its clone.
  void prepare_mutation(Arguments arguments) const {
    const std::vector<c10::Argument>& declared = op_.schema.arguments();
    c10::SmallVector<const at::Tensor*, 4> mutated;
    for (size_t place = 0; place < arguments.size(); ++place) {
      if (is_mutated(declared[place])) {
        each_tensor(arguments[place], [&](const at::Tensor& tensor) {
          // The operators that a composite one calls do that.
          if (!op_.traits.is_composite) {
            tensor.unsafeGetTensorImpl()->bump_version();
          }
          mutated.push_back(&tensor);
        });
      }
    }
    const auto may_change = [&](const at::Tensor& read) {
      const c10::Storage& storage = read.unsafeGetTensorImpl()->unsafe_storage();
      return storage && std::ranges::any_of(mutated, [&](const at::Tensor* written) {
               return storage.is_alias_of(written->unsafeGetTensorImpl()->unsafe_storage()) &&
                      (!tensor_is_ordinary(*read.unsafeGetTensorImpl()) ||
                       tensor_calls_python(*read.unsafeGetTensorImpl()) ||
                       at::get_overlap_status(read, *written) != at::MemOverlapStatus::No);
             });
    };
    for (size_t place = 0; place < arguments.size(); ++place) {
      bool needs_copy = false;
      if (!is_mutated(declared[place])) {
        each_tensor(arguments[place], [&](const at::Tensor& it) { needs_copy |= may_change(it); });
      }
      if (needs_copy) {
        arguments[place] = map_tensors(arguments[place], [&](const at::Tensor& it) {
          return may_change(it) ? it.clone() : it;
        });
      }
    }
  }

  void finish(Arguments arguments, Results& results) const {
    const Void* shape = op_.slot(c10::BackendComponent::MetaBit);
    const auto make_own = [&](IValue&& value) -> IValue {
      if (!value.isTensor() || !value.toTensor().defined()) {
        return std::move(value);
      }
      at::Tensor own = make_unshared(std::move(value).toTensor(), op_.rust.is_exclusive);
      return shape ? make_plain(std::move(own)) : own;
    };
    for (IValue& result : results) {
      if (!result.isList()) {
        result = make_own(std::move(result));
        continue;
      }
      const c10::impl::GenericList list = result.toList();
      for (size_t place = 0; place < list.size(); ++place) {
        list.set(place, make_own(list.extract(place)));
      }
    }
    // A nested tensor has no sizes to give a shape function.
    bool is_nested = false;
    for (const Arguments values : {arguments, Arguments(results)}) {
      for (const IValue& value : values) {
        each_tensor(value, [&](const at::Tensor& tensor) { is_nested |= tensor.is_nested(); });
      }
    }
    if (shape && !is_nested) {
      check_results(shape, arguments, results);
    }
  }

  // Compiled code believes the shape function, and would read past a smaller result.
  void check_results(const Void* shape, Arguments arguments, const Results& results) const {
    Symbols symbols{.are_real = true};
    call(shape, arguments, &symbols, [&](const Value& described) {
      Viewer viewer(&symbols);
      c10::SmallVector<Value, 4> found;
      for (size_t place = 0; const c10::Argument& declared : op_.schema.returns()) {
        found.push_back(viewer.view(results[place], *declared.real_type()));
        learn_unknowns(found.back(), part_of(described, place++), symbols);
      }
      for (size_t place = 0; place < found.size(); ++place) {
        const Value& expected = part_of(described, place);
        TORCH_CHECK(is_as_described(found[place], expected, symbols), op_.name, " returned ",
                    spell(found[place], symbols), ", where its shape function says ",
                    spell(expected, symbols));
      }
    });
  }

  Results run_on_shapes(const c10::OperatorHandle& handle, Arguments arguments) const {
    check_arguments(handle, arguments);
    Symbols symbols;
    if (const Void* shape = op_.slot(c10::BackendComponent::MetaBit)) {
      return results_of(shape, arguments, &symbols);
    }
    TORCH_CHECK(
        op_.schema.returns().empty(), op_.name,
        " has no shape function. Give its #[op] a `shape`, or call torch.library.register_fake");
    return {};
  }

  // The device is not known here, so this refuses what every kernel would.
  void check_arguments(const c10::OperatorHandle& handle, Arguments arguments) const {
    using enum c10::DispatchKey;
    if (handle.hasKernelForAnyDispatchKey(
            c10::DispatchKeySet({CPU, CUDA, XPU, MPS, PrivateUse1}))) {
      return;
    }
    std::exception_ptr refusal;
    for (size_t backend = 0; backend < op_.kernels.size(); ++backend) {
      if (!op_.kernels[backend] || backend == static_cast<size_t>(c10::BackendComponent::MetaBit)) {
        continue;
      }
      try {
        Symbols symbols;
        const Void* check = op_.checks[backend];
        return check ? call(check, arguments, &symbols, [](const Value&) {}) : void();
      } catch (const c10::Error&) {
        refusal = std::current_exception();
      }
    }
    if (refusal) {
      std::rethrow_exception(refusal);
    }
  }

  // With `symbols` it is a shape function, and its results are on the meta device.
  Results results_of(const Void* function, Arguments arguments, Symbols* symbols) const {
    Results results;
    call(function, arguments, symbols, [&](const Value& reply) {
      for (size_t place = 0; const c10::Argument& declared : op_.schema.returns()) {
        const Value& given = part_of(reply, place++);
        const c10::Type& type = *declared.real_type();
        TORCH_CHECK_VALUE(Maker{symbols}.make(given, type, results.emplace_back()), op_.name,
                          " cannot return ", describe(given), " as ", type.repr_str());
      }
    });
    TORCH_CHECK(results.size() == op_.schema.returns().size(), op_.name, " gave no results");
    return results;
  }

  const Value& part_of(const Value& reply, size_t place) const {
    const size_t count = op_.schema.returns().size();
    TORCH_CHECK(count == 1 || (reply.tag == Tag::List && reply.items().size() == count), op_.name,
                " must return ", count, " results");
    return count == 1 ? reply : reply.items()[place];
  }

  // Calls one of Rust's functions, and `take` with its reply. No exception passes through Rust.
  template <typename Take>
  void call(const Void* function, Arguments arguments, Symbols* symbols, const Take& take) const {
    Viewer viewer(symbols);
    c10::SmallVector<Value, 8> values;
    values.resize_for_overwrite(arguments.size());
    for (size_t place = 0; const c10::Argument& declared : op_.schema.arguments()) {
      // Built in place: copying one that was just stored in parts would stall.
      new (&values[place]) Value(viewer.view(arguments[place], *declared.real_type()));
      ++place;
    }
    std::exception_ptr failure;
    auto accept = [&](const Value& reply) noexcept {
      try {
        reply.tag == Tag::Failure ? raise_failure(op_.name, reply.items()) : take(reply);
      } catch (...) {
        failure = std::current_exception();
      }
    };
    const Sink sink{[](void* context, const Value* reply, size_t) {
                      (*static_cast<decltype(accept)*>(context))(*reply);
                    },
                    &accept};
    op_.rust.run(function, values.data(), values.size(), &sink);
    if (failure) {
      std::rethrow_exception(failure);
    }
  }

  Operator& op_;
};

}  // namespace rtorchptr::ops
