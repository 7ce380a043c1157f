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

// Behind `hooks/cpu_allocator.h`'s forwarder there are two deleters, and no bytes at all get
// torch's own.
inline bool is_from_cpu_allocator(RawDataPtr bytes) noexcept {
  return bytes.deleter &&
         (bytes.deleter == c10::GetCPUAllocator()->raw_deleter() ||
          bytes.deleter == c10::GetDefaultCPUAllocator()->allocate(0).get_deleter());
}

// The array that `torch.from_numpy` made `bytes` over, borrowed from them, or else null. Its
// deleter is a lambda that has captured only the array, which libstdc++ keeps at the start of the
// function.
inline Void* numpy_array_behind(RawDataPtr bytes) noexcept {
  using Context = c10::InefficientStdFunctionContext;
  static const auto deleter = Context::makeDataPtr(nullptr, {}, c10::kCPU).get_deleter();
  if (bytes.deleter != deleter || !bytes.context) {
    return nullptr;
  }
  const auto& function = static_cast<const Context*>(bytes.context)->deleter_;
  const std::string_view lambda = function.target_type().name();
  void* array = nullptr;
  if (lambda.starts_with("ZN5torch5utils17tensor_from_numpyE")) {
    std::memcpy(&array, static_cast<const void*>(&function), sizeof array);
  }
  return array;
}

// These are here, out of rustc's sight, because the bytes may be uninitialised.
inline void fill_bytes(uint8_t* to, uint8_t value, size_t count) noexcept {
  std::memset(to, value, count);
}

inline int32_t compare_bytes(const uint8_t* a, const uint8_t* b, size_t count) noexcept {
  return std::memcmp(a, b, count);
}

inline void copy_bytes(uint8_t* to, const uint8_t* from, size_t count) noexcept {
  std::memmove(to, from, count);
}

}  // namespace rtorchptr
