// Replacing a virtual function of one object, which keeps its class.
#pragma once

#include <cstring>

namespace rtorchptr::hooks {

// Gives `object` a copy of its table with `ours` in the place of `method`. `previous` is set first,
// so other threads may be calling the method meanwhile. `Ours` is a lambda's type, so each caller
// has a table of its own, and may call this once.
template <typename Method, typename Ours, typename Function>
void replace_virtual(const void* object, Method method, Ours ours, Function*& previous) {
  // In the Itanium ABI this is an offset into the table, with a flag in the low bit on x86-64.
  static_assert(sizeof method == 2 * sizeof(size_t));
  size_t offset;
  std::memcpy(&offset, &method, sizeof offset);
  // A table does not say how long it is. torch's have under 64 entries, and other data follows
  // them.
  constexpr size_t kPrefix = 2, kEntries = 96;
  auto* const pointer = static_cast<void***>(const_cast<void*>(object));
  static void* copy[kPrefix + kEntries];
  std::memcpy(copy, *pointer - kPrefix, sizeof copy);
  void*& entry = copy[kPrefix + offset / sizeof *copy];
  previous = reinterpret_cast<Function*>(entry);
  entry = reinterpret_cast<void*>(static_cast<Function*>(ours));
  __atomic_store_n(pointer, copy + kPrefix, __ATOMIC_RELEASE);
}

}  // namespace rtorchptr::hooks
