#pragma once

#include <c10/util/intrusive_ptr.h>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

using Target = c10::intrusive_ptr_target;

// `src/ffi/counted.rs` reads and changes this word itself.
static_assert(std::is_polymorphic_v<Target> && sizeof(Target) == 16);
static_assert(c10::detail::kReferenceCountOne == 1);
static_assert(c10::detail::kWeakReferenceCountOne == uint64_t{1} << 32);
static_assert(c10::detail::kHasPyObject == uint64_t{1} << 63);

inline void retain(Target* target) noexcept {
  c10::raw::intrusive_ptr::incref(target);
}

inline void release(Target* target) noexcept {
  c10::raw::intrusive_ptr::decref(target);
}

inline void release_weak(Target* target) noexcept {
  c10::raw::weak_intrusive_ptr::decref(target);
}

inline void steal_from_new(Target* target) noexcept {
  c10::intrusive_ptr<Target>::unsafe_steal_from_new(target).release();
}

inline void adapt_non_heap_allocated(Target* target, uint32_t expected_decrefs) noexcept {
  c10::intrusive_ptr<Target>::unsafe_adapt_non_heap_allocated(target, expected_decrefs).release();
}

}  // namespace rtorchptr
