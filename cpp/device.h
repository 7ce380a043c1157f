#pragma once

#include <c10/core/Device.h>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

// Rust's `Device` is this type, passed by value.
static_assert(sizeof(c10::Device) == 2 && std::is_trivially_copyable_v<c10::Device>);
static_assert(static_cast<int>(c10::kCPU) == 0 && static_cast<int>(c10::kCUDA) == 1);
static_assert(static_cast<int>(c10::kMeta) == 14 && static_cast<int>(c10::kPrivateUse1) == 20);

inline rust::String device_name(c10::Device device) {
  return device.str();
}

inline c10::Device parse_device(rust::Str name) {
  return c10::Device(std::string(name));
}

}  // namespace rtorchptr
