// Where the copies of this crate in a process find one another.
//
// The dispatcher is the one registry that every process with libtorch has, Python or not. So the
// first copy leaves its table there, in the schema of an operator that has no kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <dlfcn.h>
#include <torch/library.h>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

inline std::string library_at(size_t address) {
  Dl_info library;
  return dladdr(reinterpret_cast<void*>(address), &library) ? library.dli_fname : "the program";
}

// Every version must define and read this operator in the same way.
inline size_t meet(int64_t version, size_t ours) noexcept {
  if ((mismatch = find_mismatch())) {
    return ours;
  }
  const auto first = c10::Dispatcher::singleton().findSchema({"_rtorchptr::runtime", ""});
  if (!first) {
    // Other copies and torch will call into this library, so it must never be unloaded.
    dlopen(library_at(ours).c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    static auto* const library =
        new torch::Library(torch::Library::FRAGMENT, "_rtorchptr", {}, "rtorchptr", 0);
    library->def(
        c10::str("runtime(int version=", version, ", int table=", ours, ") -> ()").c_str());
    return ours;
  }
  const auto& arguments = first->schema().arguments();
  const int64_t their_version = arguments[0].default_value()->toInt();
  const size_t theirs = arguments[1].default_value()->toInt();
  if (their_version == version) {
    return theirs;
  }
  static const auto* const message = new std::string(c10::str(
      "two versions of rtorchptr cannot share a process. ", library_at(theirs), " has version ",
      their_version, " of its runtime, and ", library_at(ours), " has version ", version,
      ". Rebuild each linked extension against the installed version of rtorchptr"));
  mismatch = message->c_str();
  return ours;
}

}  // namespace rtorchptr
