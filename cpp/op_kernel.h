// What torch calls for an operator of ours, below autograd.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include "rtorchptr/cpp/op_values.h"

namespace rtorchptr::ops {

// Takes one of Rust's kernels, so many values and a `Sink`.
using RunFn = rust::Fn<void(const Void*, const Void*, size_t, const Void*)>;

// The `LIST` of a `Definition`'s `backward`.
struct Formula {
  c10::OperatorName name;
  std::vector<size_t> sources;
  std::vector<size_t> targets;
};

// It is never freed. Each pointer is set once, maybe while other threads are calling the operator.
struct Operator {
  const c10::FunctionSchema schema;
  const std::string name;
  const RunFn run;
  // By backend. That of none takes any device, and that of Meta is the shape function.
  std::array<std::atomic<const Void*>, c10::num_backends + 1> kernels{};
  std::atomic<const Formula*> backward = nullptr;
  // Destroying one would take its part out of the dispatcher.
  std::vector<c10::RegistrationHandleRAII> registrations{};

  std::atomic<const Void*>& slot(c10::BackendComponent backend) {
    return kernels[static_cast<size_t>(backend)];
  }
};

// Takes what a kernel gives.
struct Reply {
  const Operator& op;
  const Maker maker;
  c10::SmallVector<IValue, 4> results{};
  std::exception_ptr failure{};

  static void accept(void* context, const Value* value, size_t) noexcept {
    auto& reply = *static_cast<Reply*>(context);
    try {
      reply.take(*value);
    } catch (...) {
      reply.failure = std::current_exception();
    }
  }

  void take(const Value& value) {
    if (value.tag == Tag::Failure) [[unlikely]] {
      raise(value.items()[0].first, c10::str(op.name, ": ", value.items()[1].text()));
    }
    const std::vector<c10::Argument>& returns = op.schema.returns();
    TORCH_CHECK(
        returns.size() < 2 || (value.tag == Tag::List && value.items().size() == returns.size()),
        op.name, " must return ", returns.size(), " results");
    for (size_t place = 0; const c10::Argument& result : returns) {
      const Value& given = returns.size() == 1 ? value : value.items()[place++];
      TORCH_CHECK_VALUE(maker.make(given, *result.real_type(), results.emplace_back()), op.name,
                        " cannot return ", describe(given), " as ", result.real_type()->repr_str());
    }
  }

  // By `rtorchptr_types::table::cause`.
  [[noreturn]] static void raise(int64_t cause, const std::string& message) {
    TORCH_CHECK_VALUE(cause != 1, message);
    TORCH_CHECK_TYPE(cause != 2 && cause != 3, message);
    TORCH_CHECK_BUFFER(cause != 4, message);
    TORCH_CHECK_WITH(OutOfMemoryError, cause != 5, message);
    TORCH_CHECK_NOT_IMPLEMENTED(cause != 9, message);
    TORCH_CHECK(false, message);
  }
};

// It is registered for every backend, which leaves Meta free for Python's `register_fake`.
class Kernel final : public c10::OperatorKernel {
 public:
  explicit Kernel(Operator& op) : op_(op) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    using enum c10::BackendComponent;
    const c10::BackendComponent backend =
        keys.highestBackendKey() == InvalidBit ? CPUBit : keys.highestBackendKey();
    const auto arguments = torch::jit::last(*stack, op_.schema.arguments().size());
    const Void* kernel = op_.slot(backend);
    std::vector<c10::SymInt> symbols;
    Reply reply{op_, {backend == MetaBit ? &symbols : nullptr}};
    if (backend != MetaBit) {
      kernel = kernel ? kernel : op_.slot(InvalidBit).load();
      TORCH_CHECK_NOT_IMPLEMENTED(
          kernel, op_.name, " has no kernel for ",
          c10::dispatchKeyToDeviceType(
              c10::toRuntimePerBackendFunctionalityKey(c10::DispatchKey::Dense, backend)),
          " tensors");
      c10::OptionalDeviceGuard device;
      prepare(arguments, device);
      // A `NoGradGuard` would look the thread's state up three times.
      c10::AutogradState& state = c10::AutogradState::get_tls_state();
      const auto restore =
          c10::make_scope_exit([&, was = state.get_grad_mode()] { state.set_grad_mode(was); });
      state.set_grad_mode(false);
      call(kernel, arguments, Viewer(), reply);
      if (!reply.results.empty()) {
        finish(arguments, reply);
      }
    } else if (kernel) {
      call(kernel, arguments, Viewer(&symbols), reply);
    } else {
      TORCH_CHECK(
          op_.schema.returns().empty(), op_.name,
          " has no shape function. Give its #[op] a `shape`, or call torch.library.register_fake");
    }
    torch::jit::drop(*stack, arguments.size());
    std::ranges::move(reply.results, std::back_inserter(*stack));
  }

 private:
  void prepare(c10::ArrayRef<IValue> arguments, c10::OptionalDeviceGuard& device) const {
    for (size_t place = 0; const c10::Argument& declared : op_.schema.arguments()) {
      each_tensor(arguments[place++], [&](const at::Tensor& tensor) {
        if (is_mutated(declared)) {
          tensor.unsafeGetTensorImpl()->bump_version();
        }
        if (!tensor.is_cpu() && !device.original_device()) {
          device.reset_device(tensor.device());
        }
      });
    }
  }

  void call(const Void* kernel, c10::ArrayRef<IValue> arguments, Viewer&& viewer,
            Reply& reply) const {
    c10::SmallVector<Value, 8> values;
    for (size_t place = 0; const c10::Argument& declared : op_.schema.arguments()) {
      values.push_back(viewer.view(arguments[place++], *declared.real_type()));
    }
    const Sink sink{Reply::accept, &reply};
    op_.run(kernel, values.data(), values.size(), &sink);
    if (reply.failure) {
      std::rethrow_exception(reply.failure);
    }
    TORCH_CHECK(reply.results.size() == op_.schema.returns().size(), op_.name, " gave no results");
  }

  // Makes each result what the schema and the shape function say that it is.
  void finish(c10::ArrayRef<IValue> arguments, Reply& reply) const {
    const bool has_shape = op_.slot(c10::BackendComponent::MetaBit);
    c10::SmallVector<const StorageImpl*, 8> storages;
    const auto is_new = [&](const at::Tensor& tensor) {
      const StorageImpl* storage =
          tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
      const bool is_known = storage && std::ranges::count(storages, storage);
      storages.push_back(storage);
      return !is_known;
    };
    for (const IValue& argument : arguments) {
      each_tensor(argument, is_new);
    }
    for (IValue& result : reply.results) {
      result = map_tensors(result, [&](const at::Tensor& tensor) {
        TORCH_CHECK(is_new(tensor), op_.name,
                    " returned a tensor that shares its storage with an argument or another "
                    "result, which torch.compile would miss. Return a copy");
        // Autograd is about to give it a history, which no other holder may see.
        const bool is_shared =
            tensor.use_count() > 1 || tensor.unsafeGetTensorImpl()->autograd_meta();
        const at::Tensor own = is_shared ? tensor.tensor_data() : tensor;
        return has_shape && own.layout() == at::kStrided ? own.contiguous() : own;
      });
    }
  }

  Operator& op_;
};

}  // namespace rtorchptr::ops
