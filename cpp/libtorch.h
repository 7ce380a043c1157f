// Whether this library fits its process: the libtorch there, and any other copy of this crate.
#pragma once

#include <torch/headeronly/version.h>

#include <algorithm>
#include <cstdint>
#include <string>

extern "C" {
// The major version is the top byte, and the minor one the next.
[[gnu::weak]] uint64_t aoti_torch_abi_version();

// From `build/imports.rs`: the address of each import from libtorch, or null where it is missing.
extern const void* const rtorchptr_imports[];
extern const size_t rtorchptr_import_count;
}

namespace rtorchptr {

inline const char* find_mismatch() {
  const uint64_t version = aoti_torch_abi_version ? aoti_torch_abi_version() >> 48 : 0;
  std::string found;
  if (version == 0) {
    found = "an older libtorch";
  } else if (version != TORCH_ABI_VERSION >> 48) {
    found = "libtorch " + std::to_string(version >> 8) + '.' + std::to_string(version & 0xff);
  } else if (std::count(rtorchptr_imports, rtorchptr_imports + rtorchptr_import_count, nullptr)) {
    found = "a build of it that lacks some of its functions";
  } else {
    return nullptr;
  }
  static const auto* const message =
      new std::string("rtorchptr was built for torch " TORCH_VERSION ", but has loaded " + found +
                      ". Rebuild for the installed torch, or install torch " TORCH_VERSION);
  return message->c_str();
}

// Null if all is well. Otherwise nothing may call libtorch.
inline const char* mismatch = nullptr;

inline const char* libtorch_mismatch() noexcept {
  return mismatch;
}

}  // namespace rtorchptr
