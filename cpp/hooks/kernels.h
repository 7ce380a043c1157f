// Putting a kernel of ours in front of one of torch's operators.
//
// It goes on `BackendSelect`, the last key before a backend's own kernel, where these operators
// have none. Other threads may be calling the operator meanwhile: the dispatcher fills the slot
// before it stops skipping the key. A kernel is never removed, since that is not safe beside them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "rtorchptr/cpp/bridge.h"
#include "rtorchptr/cpp/private_members.h"

namespace rtorchptr::hooks {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::OperatorHandle;
using torch::jit::Stack;

inline DispatchKeySet later(DispatchKeySet keys) {
  constexpr DispatchKeySet after(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
  return keys & after;
}

RTORCHPTR_EXPOSE(Token, &c10::SafeKernelFunction::token_);

// What would have had the call without us: another library's kernel on our key, or else the
// backend.
class Next {
 public:
  explicit Next(const c10::OperatorName& name) {
    const auto op = c10::Dispatcher::singleton().findOp(name);
    if (op && op->hasKernelForDispatchKey(DispatchKey::BackendSelect)) {
      other_.emplace(op->getComputedKernelForDispatchKey(DispatchKey::BackendSelect));
    }
  }

  bool is_the_backend() const { return !other_ || !((*other_).*member(Token{}))->isValid(); }

  void operator()(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) const {
    is_the_backend() ? op.redispatchBoxed(later(keys), stack) : other_->callBoxed(op, keys, stack);
  }

 private:
  std::optional<c10::SafeKernelFunction> other_;
};

inline void add_kernel(const c10::OperatorName& name, DispatchKey key, torch::CppFunction kernel) {
  // torch would warn that an earlier kernel is lost, but ours calls it.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  // A kernel lasts as long as its library, so these are kept for good.
  static auto& libraries = *new std::map<std::pair<std::string, DispatchKey>, torch::Library>;
  const std::string space(*name.getNamespace());
  libraries.try_emplace({space, key}, torch::Library::IMPL, space, key, "rtorchptr", 0)
      .first->second.impl(c10::toString(name).c_str(), std::move(kernel));
}

// Has `around(op, stack, next)` take each call, also if the operator is defined later. The
// arguments are last on the stack, and `next()` passes the call on.
template <typename Around>
void stand_in_front(const c10::OperatorName& name, Around around) {
  struct Kernel final : c10::OperatorKernel {
    Kernel(Next next, Around around) : next(std::move(next)), around(std::move(around)) {}

    void operator()(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
      around(op, *stack, [&] { next(op, keys, stack); });
    }

    const Next next;
    const Around around;
  };
  auto kernel = std::make_unique<Kernel>(Next(name), std::move(around));
  add_kernel(name, DispatchKey::BackendSelect,
             torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

// A typed kernel spares a small call a fifth of its time, but can pass it on only to the backend.
// So add one only where that is what comes `Next`.
template <typename Kernel>
void add_typed_kernel(const c10::OperatorName& name, Kernel kernel) {
  add_kernel(name, DispatchKey::BackendSelect, torch::CppFunction(std::move(kernel)));
}

inline std::vector<OperatorHandle> operators_in(std::string_view space) {
  std::vector<OperatorHandle> found;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (name.getNamespace() == space) {
      if (const auto op = c10::Dispatcher::singleton().findSchema(name)) {
        found.push_back(*op);
      }
    }
  }
  return found;
}

}  // namespace rtorchptr::hooks
