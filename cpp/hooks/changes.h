// Where torch tells us that it is giving a tensor other bytes.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/resize_ops.h>
#include <c10/util/ScopeExit.h>

#include "rtorchptr/cpp/hooks/kernels.h"
#include "rtorchptr/cpp/placement.h"

namespace rtorchptr::hooks {

// Takes the addresses of a tensor, of its storage and of the storage that it is to have.
using BeginFn = rust::Fn<void(size_t, size_t, size_t)>;
using EndFn = rust::Fn<void()>;

inline std::optional<std::pair<BeginFn, EndFn>> change_callbacks;

inline size_t address_of(const c10::Storage& storage) {
  return reinterpret_cast<size_t>(storage.unsafeGetStorageImpl());
}

// Has `next` make a change to `tensor`. If that fails, the tensor is left as it was.
template <typename Next>
void change(const at::Tensor& tensor, size_t new_storage, const Next& next) {
  // This also keeps the old storage until the change is over, since freeing it can run any code.
  const Placement before(tensor);
  change_callbacks->first(reinterpret_cast<size_t>(tensor.unsafeGetTensorImpl()),
                          address_of(before.storage()), new_storage);
  const auto end = c10::make_scope_exit([] { change_callbacks->second(); });
  try {
    next();
  } catch (...) {
    before.restore();
    throw;
  }
}

inline const at::Tensor& resize_kernel(DispatchKeySet keys, const at::Tensor& self,
                                       c10::SymIntArrayRef size,
                                       std::optional<at::MemoryFormat> format) {
  change(self, 0, [&] { at::_ops::resize_::redispatch(later(keys), self, size, format); });
  return self;
}

// The address of the storage that the second argument of `set_` brings, or 0.
inline size_t new_storage(c10::ArrayRef<c10::IValue> arguments) {
  if (arguments.size() > 1 && arguments[1].isStorage()) {
    return address_of(arguments[1].toStorage());
  } else if (arguments.size() > 1 && arguments[1].isTensor()) {
    return address_of(arguments[1].toTensor().unsafeGetTensorImpl()->unsafe_storage());
  }
  return 0;
}

inline void hook_changes(BeginFn begin, EndFn end) {
  change_callbacks.emplace(begin, end);
  std::vector<c10::OperatorName> boxed = {
      {"aten::set_", ""},
      {"aten::set_", "source_Tensor"},
      {"aten::set_", "source_Storage"},
      {"aten::set_", "source_Storage_storage_offset"},
      // Compiled sharded training frees and refills each parameter through this.
      {"inductor::resize_storage_bytes_", ""}};
  if (const c10::OperatorName resize("aten::resize_", ""); Next(resize).is_the_backend()) {
    add_typed_kernel(resize, TORCH_FN(resize_kernel));
  } else {
    boxed.push_back(resize);
  }
  for (const c10::OperatorName& name : boxed) {
    stand_in_front(name, [](const OperatorHandle& op, Stack& stack, auto next) {
      const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
      const at::Tensor tensor = arguments[0].toTensor();
      change(tensor, new_storage(arguments), next);
    });
  }
}

}  // namespace rtorchptr::hooks
