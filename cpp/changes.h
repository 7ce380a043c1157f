// Where the copies of this crate in a process meet, and where torch tells the first of them that it
// is giving a tensor other bytes.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/resize_ops.h>
#include <ATen/ops/set_ops.h>
#include <dlfcn.h>
#include <torch/library.h>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

// Takes the addresses of a tensor, of its storage and of the storage that it is to have.
using BeginFn = rust::Fn<void(size_t, size_t, size_t)>;
using EndFn = rust::Fn<void()>;

inline std::optional<std::pair<BeginFn, EndFn>> change_hooks;

inline size_t storage_address(const c10::Storage& storage) {
  return reinterpret_cast<size_t>(storage.unsafeGetStorageImpl());
}

inline size_t storage_address(const at::Tensor& tensor) {
  return storage_address(tensor.unsafeGetTensorImpl()->unsafe_storage());
}

template <typename Other>
size_t storage_address(const Other&) {
  return 0;
}

// A change to `tensor`, for as long as this lives.
class Announcement {
 public:
  Announcement(const at::Tensor& tensor, size_t new_storage)
      : old_(tensor.unsafeGetTensorImpl()->unsafe_storage()) {
    change_hooks->first(reinterpret_cast<size_t>(tensor.unsafeGetTensorImpl()),
                        storage_address(old_), new_storage);
  }
  ~Announcement() { change_hooks->second(); }

 private:
  // Kept until the change is over, since freeing it can run any code.
  const c10::Storage old_;
};

inline c10::DispatchKeySet after_announcing(c10::DispatchKeySet keys) {
  return keys &
         c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
}

// For an operator that has no header, and changes its first argument.
inline void announce_boxed(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                           torch::jit::Stack* stack) {
  const at::Tensor tensor = (stack->end() - op.schema().arguments().size())->toTensor();
  const Announcement announcement(tensor, 0);
  op.redispatchBoxed(after_announcing(keys), stack);
}

template <typename Op, typename Schema = typename Op::schema>
struct Announced;

template <typename Op, typename Self, typename... Arguments>
struct Announced<Op, Self(Self, Arguments...)> {
  static Self kernel(c10::DispatchKeySet keys, Self self, Arguments... arguments) {
    const Announcement announcement(self, (storage_address(arguments) | ... | size_t{0}));
    return Op::redispatch(after_announcing(keys), self, std::move(arguments)...);
  }

  static void add_to(torch::Library& library, const char* name) {
    library.impl(name, TORCH_FN(kernel));
  }
};

// The dispatcher is the one registry that every process with libtorch has, Python or not. So the
// address of the first copy's table is the default argument of an operator that nobody calls.
inline size_t meet(size_t ours, BeginFn begin, EndFn end) noexcept {
  if (find_mismatch()) {
    return ours;
  }
  if (const auto first = c10::Dispatcher::singleton().findSchema({"_rtorchptr::borrows_v1", ""})) {
    return first->schema().arguments()[0].default_value()->toInt();
  }
  // The table and the kernels are in this library, so it must never be unloaded.
  if (Dl_info library; dladdr(&change_hooks, &library)) {
    dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
  using torch::Library;
  static auto* const own = new Library(Library::FRAGMENT, "_rtorchptr", {}, "rtorchptr", 0);
  own->def(("borrows_v1(int table=" + std::to_string(ours) + ") -> ()").c_str());

  change_hooks.emplace(begin, end);
  static auto* const aten =
      new Library(Library::IMPL, "aten", c10::DispatchKey::BackendSelect, "rtorchptr", 0);
  Announced<at::_ops::resize_>::add_to(*aten, "resize_");
  Announced<at::_ops::set_>::add_to(*aten, "set_");
  Announced<at::_ops::set__source_Tensor>::add_to(*aten, "set_.source_Tensor");
  Announced<at::_ops::set__source_Storage>::add_to(*aten, "set_.source_Storage");
  Announced<at::_ops::set__source_Storage_storage_offset>::add_to(
      *aten, "set_.source_Storage_storage_offset");
  // Compiled sharded training frees and refills each parameter through this.
  static auto* const inductor =
      new Library(Library::IMPL, "inductor", c10::DispatchKey::BackendSelect, "rtorchptr", 0);
  inductor->impl("resize_storage_bytes_",
                 torch::CppFunction::makeFromBoxedFunction<announce_boxed>());
  return ours;
}

}  // namespace rtorchptr
