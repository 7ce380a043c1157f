// Mapped and shared memory, which torch recognises by the deleter and the context of a `DataPtr`.
#pragma once

#include <ATen/MapAllocator.h>
#include <libshm.h>

#include "rtorchptr/cpp/storage.h"

namespace rtorchptr {

// Answers torch as the real mapping would, but owns only `share`.
class MappingProxy final : public at::MapAllocator {
 public:
  // With a size of zero the base class maps nothing.
  MappingProxy(const at::MapAllocator& real, RawDataPtr share)
      : at::MapAllocator(real.filename(), 0, 0), share_(take(share)) {
    closed_ = true;
    flags_ = real.flags();
    size_ = real.size();
    fd_ = real.fd();
    base_ptr_ = real.data();
  }

 private:
  c10::DataPtr share_;
};

inline bool is_mapping(const StorageImpl& storage) noexcept {
  return at::MapAllocator::fromDataPtr(cell(storage)._mutable_data_ptr_no_checks());
}

inline bool is_managed_mapping(const StorageImpl& storage) noexcept {
  return THManagedMapAllocator::fromDataPtr(cell(storage)._mutable_data_ptr_no_checks());
}

inline Void* mapping_proxy(RawDataPtr real, RawDataPtr share) noexcept {
  at::MapAllocator* proxy = new MappingProxy(*static_cast<at::MapAllocator*>(real.context), share);
  return proxy;
}

}  // namespace rtorchptr
