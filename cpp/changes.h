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

template <typename Op, typename Schema = typename Op::schema>
struct Announced;

template <typename Op, typename Self, typename... Arguments>
struct Announced<Op, Self(Self, Arguments...)> {
  static Self kernel(c10::DispatchKeySet keys, Self self, Arguments... arguments) {
    // Kept until the change is over, since freeing it can run any code.
    const c10::Storage old = self.unsafeGetTensorImpl()->unsafe_storage();
    change_hooks->first(reinterpret_cast<size_t>(self.unsafeGetTensorImpl()), storage_address(old),
                        (storage_address(arguments) | ... | size_t{0}));
    const struct End {
      ~End() { change_hooks->second(); }
    } end;
    const c10::DispatchKeySet later(c10::DispatchKeySet::FULL_AFTER,
                                    c10::DispatchKey::BackendSelect);
    return Op::redispatch(keys & later, self, std::move(arguments)...);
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
  return ours;
}

}  // namespace rtorchptr
