#pragma once

#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

// The fields of a `c10::DataPtr`. Whether it owns them is up to the function that takes or gives
// it.
struct RawDataPtr {
  void* data;
  void* context;
  c10::DeleterFnPtr deleter;
  c10::Device device;
};
static_assert(sizeof(RawDataPtr) == 32);

inline RawDataPtr peek(const c10::DataPtr& ptr) {
  const auto deleter = ptr.get_deleter();
  return {ptr.get(), ptr.get_context(), deleter == c10::detail::deleteNothing ? nullptr : deleter,
          ptr.device()};
}

inline RawDataPtr give(c10::DataPtr ptr) {
  const RawDataPtr raw = peek(ptr);
  static_cast<void>(ptr.release_context());
  return raw;
}

inline c10::DataPtr take(RawDataPtr raw) {
  return {raw.data, raw.context, raw.deleter, raw.device};
}

inline void run_deleter(RawDataPtr raw, rust::String& thrown) noexcept try {
  raw.deleter(raw.context);
} catch (const std::exception& error) {
  thrown = rust::String::lossy(error.what());
} catch (...) {
  thrown = "something that is not an exception";
}

inline RawDataPtr allocate_on_cpu(size_t nbytes) {
  return give(c10::GetCPUAllocator()->allocate(nbytes));
}

// Behind `memory.h`'s forwarder there are two deleters, and no bytes at all get torch's own.
inline bool is_from_cpu_allocator(RawDataPtr bytes) noexcept {
  return bytes.deleter &&
         (bytes.deleter == c10::GetCPUAllocator()->raw_deleter() ||
          bytes.deleter == c10::GetDefaultCPUAllocator()->allocate(0).get_deleter());
}

inline void fill_bytes(uint8_t* to, uint8_t value, size_t count) noexcept {
  std::memset(to, value, count);
}

inline int32_t compare_bytes(const uint8_t* a, const uint8_t* b, size_t count) noexcept {
  return std::memcmp(a, b, count);
}

template <size_t kWidth>
void copy_fixed(uint8_t* to, size_t to_step, const uint8_t* from, size_t from_step, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    std::memmove(to + i * to_step, from + i * from_step, kWidth);
  }
}

// Here, out of rustc's sight, because the source may be uninitialised or being written by torch.
inline void copy_items(uint8_t* to, size_t to_step, const uint8_t* from, size_t from_step,
                       size_t count, size_t width) noexcept {
  if (to_step == width && from_step == width) {
    std::memmove(to, from, count * width);
    return;
  }
  const auto copy = width == 1   ? copy_fixed<1>
                    : width == 2 ? copy_fixed<2>
                    : width == 4 ? copy_fixed<4>
                    : width == 8 ? copy_fixed<8>
                                 : copy_fixed<16>;
  copy(to, to_step, from, from_step, count);
}

}  // namespace rtorchptr
