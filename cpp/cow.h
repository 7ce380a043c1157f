// Storages over read-only memory, built on torch's copy-on-write `DataPtr`.
#pragma once

#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>

#include "rtorchptr/cpp/compat.h"
#include "rtorchptr/cpp/storage.h"

namespace rtorchptr {

using compat::CowContext;

// Another reference to the same bytes.
inline RawDataPtr cow_retain(RawDataPtr bytes) noexcept {
  CowContext* context = compat::cow_context(bytes.context);
  context->increment_refcount();
  bytes.context = compat::cow_reference(context);
  return bytes;
}

// The last reference to a context takes its bytes and writes to them. This one never writes, so
// while it lives every writer copies.
struct CowGuard {
  CowGuard(RawDataPtr bytes, rust::Fn<void(RawDataPtr)> retire)
      : reference(cow_retain(bytes)), retire(retire) {}
  ~CowGuard() { retire(reference); }

  RawDataPtr reference;
  rust::Fn<void(RawDataPtr)> retire;
};

// Every copy of this crate in a process recognises the class by its name: rename it whenever its
// layout, or that of `CowGuard`, changes.
struct ReadOnlyStorageV1 final : StorageImpl {
  ReadOnlyStorageV1(c10::DataPtr bytes, size_t nbytes, std::shared_ptr<CowGuard> guard,
                    rust::Fn<bool(const StorageImpl&)> copy)
      : StorageImpl({}, static_cast<int64_t>(nbytes), std::move(bytes), c10::GetCPUAllocator(),
                    /*resizable=*/true),
        guard(std::move(guard)),
        copy(copy) {}
  ~ReadOnlyStorageV1() override { release_resources(); }

  void release_resources() override {
    StorageImpl::release_resources();
    guard.reset();
  }

  static void materialize(StorageImpl* storage) {
    TORCH_CHECK_WITH(
        OutOfMemoryError, static_cast<ReadOnlyStorageV1*>(storage)->copy(*storage),
        "out of memory: writing to a tensor over read-only memory needs a copy of its ",
        storage->nbytes(), " bytes");
  }

  // Kept after the copy too: another thread may still be reading the source.
  std::shared_ptr<CowGuard> guard;
  rust::Fn<bool(const StorageImpl&)> copy;
};

inline StorageImpl* storage_new_read_only(RawDataPtr bytes, size_t nbytes,
                                          rust::Fn<bool(const StorageImpl&)> copy,
                                          rust::Fn<void(size_t)> count,
                                          rust::Fn<void(RawDataPtr)> retire) noexcept {
  bytes.context = compat::cow_reference(new CowContext(take(bytes).move_context()));
  bytes.deleter = c10::impl::cow::cow_deleter;
  auto* storage =
      new ReadOnlyStorageV1(take(bytes), nbytes, std::make_shared<CowGuard>(bytes, retire), copy);
  compat::watch_writes(*storage, ReadOnlyStorageV1::materialize, count);
  return storage;
}

inline bool has_materializer() noexcept {
  return compat::kHasMaterializer;
}

inline void cow_finish(const StorageImpl& storage) noexcept {
  compat::stop_watching_writes(cell(storage));
}

inline bool is_cow(RawDataPtr bytes) noexcept {
  return bytes.deleter == c10::impl::cow::cow_deleter;
}

// The guard of `bytes`, if they are the source that `storage` was made over.
inline std::shared_ptr<CowGuard> cow_guard(const StorageImpl& storage, RawDataPtr bytes) noexcept {
  const auto* ours = dynamic_cast<const ReadOnlyStorageV1*>(&storage);
  const bool guarded =
      ours && is_cow(bytes) &&
      compat::cow_context(ours->guard->reference.context) == compat::cow_context(bytes.context);
  return guarded ? ours->guard : nullptr;
}

// The count has no accessor. An explicit instantiation may name a private member.
int64_t cow_count_of(const CowContext& context);
template <auto kCount>
struct CowCount {
  friend int64_t cow_count_of(const CowContext& context) { return context.*kCount; }
};
template struct CowCount<&CowContext::refcount_>;

inline bool cow_is_last(RawDataPtr bytes) noexcept {
  return cow_count_of(*compat::cow_context(bytes.context)) == 1;
}

}  // namespace rtorchptr
