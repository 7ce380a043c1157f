// Autograd for an operator of ours.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "rtorchptr/cpp/access.h"
#include "rtorchptr/cpp/compat.h"
#include "rtorchptr/cpp/op_kernel.h"

namespace rtorchptr::ops {

using torch::autograd::Node;
using torch::autograd::SavedVariable;
using torch::autograd::variable_list;

// A `shared_ptr` or an `intrusive_ptr`, as this torch has it.
using NodePtr = decltype(torch::autograd::Edge::function);

// It has an edge for each tensor among the arguments, and an input for each among the results. With
// no formula, it fails if it is ever reached.
class Backward final : public Node {
 public:
  Backward(const Operator& op, const Formula* formula) : op_(op), formula_(formula) {}

  static NodePtr make(const Operator& op, const Formula* formula, c10::ArrayRef<IValue> arguments) {
    auto* node = new Backward(op, formula);
    const NodePtr owned = compat::own_node<NodePtr>(node);
    for (size_t place = 0; place < arguments.size(); ++place) {
      each_tensor(arguments[place], [&](const at::Tensor& tensor) {
        node->add_next_edge(torch::autograd::impl::gradient_edge(tensor));
        node->argument_of_edge_.push_back(place);
      });
    }
    return owned;
  }

  // `values` are the arguments and then the results, which have their history.
  void save(c10::ArrayRef<IValue> values) {
    const size_t arguments = op_.schema.arguments().size();
    for (const size_t source : formula_->sources) {
      const bool is_gradient = source >= values.size();
      const size_t place = is_gradient ? source - op_.schema.returns().size() : source;
      Saved& saved = saved_.emplace_back();
      for (size_t earlier = arguments; is_gradient && earlier < place; ++earlier) {
        each_tensor(values[earlier], [&](const at::Tensor&) { ++saved.first_gradient; });
      }
      saved.is_gradient = is_gradient;
      saved.outline = map_tensors(values[place], [&](const at::Tensor& tensor) {
        if (!is_gradient) {
          saved.tensors.emplace_back(tensor, place >= arguments);
        }
        return placeholder();
      });
    }
  }

  std::string name() const override { return op_.name + "Backward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (Saved& saved : saved_) {
      std::ranges::for_each(saved.tensors, &SavedVariable::reset_data);
    }
  }

 protected:
  variable_list apply(variable_list&& gradients) override {
    TORCH_CHECK(formula_, op_.name, " has no backward",
                op_.schema.is_mutable()
                    ? ", since it mutates an argument. Call it under no_grad, or on a detach()"
                    : ". Give its #[op] a `backward`, or call torch.library.register_autograd");
    const auto backward = c10::Dispatcher::singleton().findSchema(formula_->name);
    TORCH_CHECK(backward, "the backward of ", op_.name, " is not registered");
    torch::jit::Stack stack = unpack(gradients);
    TORCH_CHECK(stack.size() == backward->schema().arguments().size(), "the backward of ", op_.name,
                " cannot be ", backward->schema(), ", which something else has registered");
    backward->callBoxed(stack);

    variable_list results(num_outputs());
    for (size_t edge = 0; edge < results.size(); ++edge) {
      if (!task_should_compute_output(edge)) {
        continue;
      }
      const size_t argument = argument_of_edge_[edge];
      const size_t target =
          std::ranges::find(formula_->targets, argument) - formula_->targets.begin();
      const std::string& name = op_.schema.arguments()[argument].name();
      TORCH_CHECK(target < stack.size(), "the backward of ", op_.name, " gives no gradient for `",
                  name, "`");
      variable_list given;
      each_tensor(stack[target], [&](const at::Tensor& tensor) { given.push_back(tensor); });
      const auto edges = std::ranges::equal_range(argument_of_edge_, argument);
      TORCH_CHECK(stack[target].isNone() || given.size() == edges.size(), "the backward of ",
                  op_.name, " gives ", given.size(), " gradients for the ", edges.size(),
                  " tensors in `", name, "`");
      results[edge] =
          given.empty() ? at::Tensor() : given[edge - (edges.begin() - argument_of_edge_.begin())];
    }
    return results;
  }

 private:
  struct Saved {
    // With a placeholder for each tensor, which would otherwise keep its graph alive.
    IValue outline;
    std::vector<SavedVariable> tensors;
    bool is_gradient = false;
    size_t first_gradient = 0;
  };

  static at::Tensor placeholder() {
    static const auto* const tensor = new at::Tensor(at::detail::make_tensor<TensorImpl>(
        c10::DispatchKeySet(), caffe2::TypeMeta(), std::nullopt));
    return *tensor;
  }

  torch::jit::Stack unpack(const variable_list& gradients) {
    const std::lock_guard lock(mutex_);
    torch::jit::Stack stack;
    for (const Saved& saved : saved_) {
      size_t next = saved.first_gradient;
      stack.push_back(map_tensors(saved.outline, [&](const at::Tensor&) {
        const size_t place = next++;
        if (!saved.is_gradient) {
          return saved.tensors[place].unpack(getptr());
        }
        // That of a sum is one element, expanded, and few kernels are written for that.
        return gradients[place].defined() ? gradients[place].contiguous()
                                          : input_metadata(place).zeros_like();
      }));
    }
    return stack;
  }

  const Operator& op_;
  const Formula* const formula_;
  c10::SmallVector<uint8_t, 8> argument_of_edge_;
  std::vector<Saved> saved_;
};

// It is registered for each backend's key, which leaves the alias free for Python's
// `register_autograd`.
class AutogradKernel final : public c10::OperatorKernel {
 public:
  explicit AutogradKernel(const Operator& op) : op_(op) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, op_.schema.arguments().size());
    bool is_recording = false, has_tangent = false;
    for (const IValue& argument : arguments) {
      each_tensor(argument, [&](const at::Tensor& tensor) {
        is_recording |= tensor_is_recording(*tensor.unsafeGetTensorImpl());
        has_tangent |= tensor_has_tangent(*tensor.unsafeGetTensorImpl());
      });
    }
    if (has_tangent) {
      refuse_tangents(arguments,
                      [&](size_t place) { return is_mutated(op_.schema.arguments()[place]); });
    }
    if (!is_recording) {
      redispatch(handle, keys, stack, has_tangent);
    } else if (handle.hasKernelForDispatchKey(c10::DispatchKey::Autograd)) {
      handle.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
    } else {
      record(handle, keys, stack);
    }
    if (has_tangent) {
      refuse_tangents(torch::jit::last(*stack, op_.schema.returns().size()),
                      [](size_t) { return true; });
    }
  }

 private:
  // An integer has no tangent. Any other would silently get zero, also with a formula from Python.
  template <typename IsOutput>
  void refuse_tangents(c10::ArrayRef<IValue> values, const IsOutput& is_output) const {
    for (size_t place = 0; place < values.size(); ++place) {
      each_tensor(values[place], [&](const at::Tensor& tensor) {
        TORCH_CHECK_NOT_IMPLEMENTED(
            !is_output(place) || !torch::autograd::isDifferentiableType(tensor.scalar_type()),
            op_.name, " has no forward-mode derivative");
      });
    }
  }

  void record(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
              torch::jit::Stack* stack) const {
    const auto arguments = torch::jit::last(*stack, op_.schema.arguments().size());
    c10::SmallVector<IValue, 8> values(arguments.begin(), arguments.end());
    const auto mutated = mutations(values);
    const Formula* formula = op_.backward;
    const NodePtr node = Backward::make(op_, formula, values);
    redispatch(handle, keys, stack, true);
    for (const auto& [tensor, own] : mutated) {
      torch::autograd::impl::rebase_history(tensor, {own, own->add_input_metadata(tensor)});
    }
    for (const IValue& result : torch::jit::last(*stack, op_.schema.returns().size())) {
      values.push_back(result);
      each_tensor(result, [&](const at::Tensor& tensor) {
        const uint32_t input = node->add_input_metadata(tensor);
        if (torch::autograd::isDifferentiableType(tensor.scalar_type())) {
          torch::autograd::impl::set_gradient_edge(tensor, {node, input});
        }
      });
    }
    if (formula) {
      static_cast<Backward&>(*node).save(values);
    }
    compat::announce_node(node);
  }

  static void redispatch(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                         torch::jit::Stack* stack, bool is_recording) {
    keys = keys & c10::after_autograd_keyset;
    // A kernel turns grad off, so only what lies between needs to be told.
    std::optional<at::AutoDispatchBelowAutograd> below;
    if (is_recording || keys != c10::DispatchKeySet(c10::DispatchKey::CPU)) {
      below.emplace();
    }
    handle.redispatchBoxed(keys, stack);
  }

  // A node for each tensor that is to be mutated. A view needs one of its own, with itself first.
  std::vector<std::pair<at::Tensor, NodePtr>> mutations(c10::ArrayRef<IValue> arguments) const {
    std::vector<std::pair<at::Tensor, NodePtr>> all;
    for (size_t place = 0; place < arguments.size(); ++place) {
      const c10::Argument& declared = op_.schema.arguments()[place];
      each_tensor(
          is_mutated(declared) ? arguments[place] : IValue(), [&](const at::Tensor& tensor) {
            TORCH_CHECK(!tensor.requires_grad() || !base_of(tensor).is_leaf(), op_.name, ": `",
                        declared.name(),
                        "` is a leaf that requires grad, or a view of one. Call it under no_grad");
            torch::autograd::check_inplace(tensor, true);
            if (torch::autograd::isDifferentiableType(tensor.scalar_type())) {
              std::vector<IValue> inputs{tensor};
              inputs.insert(inputs.end(), arguments.begin(), arguments.end());
              all.emplace_back(tensor, Backward::make(op_, nullptr, inputs));
            }
          });
    }
    return all;
  }

  const Operator& op_;
};

}  // namespace rtorchptr::ops
