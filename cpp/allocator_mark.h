// Marking a storage in a way that a resize leaves, and that `swap_data_ptr` moves with its bytes.
//
// The mark is an allocator in front of the storage's own. Calls here must not overlap.
#pragma once

#include <unordered_map>

#include "rtorchptr/cpp/storage.h"

namespace rtorchptr {

struct AllocatorMark final : c10::Allocator {
  explicit AllocatorMark(c10::Allocator* inner) : inner(inner) {}

  c10::DataPtr allocate(size_t nbytes) override { return inner->allocate(nbytes); }
  c10::DeleterFnPtr raw_deleter() const override { return inner->raw_deleter(); }
  bool is_simple_data_ptr(const c10::DataPtr& bytes) const override {
    return inner->is_simple_data_ptr(bytes);
  }
  void copy_data(void* to, const void* from, size_t nbytes) const override {
    inner->copy_data(to, from, nbytes);
  }

  c10::Allocator* inner;
};

inline bool storage_is_marked(const StorageImpl& storage) noexcept {
  return dynamic_cast<const AllocatorMark*>(storage.allocator());
}

inline void storage_set_marked(const StorageImpl& storage, bool marked) noexcept {
  // Other storages may copy the pointer, so like any allocator these are never destroyed.
  static auto* const marks = new std::unordered_map<c10::Allocator*, AllocatorMark>;
  if (c10::Allocator* own = cell(storage).allocator(); storage_is_marked(storage) != marked) {
    cell(storage).set_allocator(marked ? &marks->try_emplace(own, own).first->second
                                       : static_cast<AllocatorMark*>(own)->inner);
  }
}

}  // namespace rtorchptr
