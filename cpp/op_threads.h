// torch's intra-op threads.
#pragma once

#include <ATen/Parallel.h>
#include <c10/util/ParallelGuard.h>
#include <torch/csrc/stable/c/shim.h>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr::ops {

inline size_t num_threads() {
  return at::get_num_threads();
}

// `at::parallel_for` is a template, which would need this bridge to be built with torch's OpenMP.
inline void parallel_for(size_t count, const Void* context,
                         rust::Fn<void(const Void*, size_t, size_t)> run) noexcept {
  auto call = [&](int64_t start, int64_t end) {
    // torch's own loops may not copy read-only memory on a write. A guard may, under our lock.
    const c10::ParallelGuard may_copy(false);
    run(context, start, end);
  };
  const auto trampoline = [](int64_t start, int64_t end, void* it) {
    (*static_cast<decltype(call)*>(it))(start, end);
  };
  // It fails only if `call` throws.
  torch_parallel_for(0, count, 1, trampoline, &call);
}

}  // namespace rtorchptr::ops
