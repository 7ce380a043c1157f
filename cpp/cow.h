// Storages over read-only memory, built on torch's copy-on-write `DataPtr`.
#pragma once

#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>
#include <c10/util/Exception.h>

#include <typeinfo>

#include "rtorchptr/cpp/compat.h"
#include "rtorchptr/cpp/storage.h"

namespace rtorchptr {

using compat::CowContext;
using MaterializeFn = rust::Fn<bool(const StorageImpl&, rust::String&)>;

// Another reference to the same bytes.
inline RawDataPtr cow_retain(RawDataPtr bytes) noexcept {
  CowContext* context = compat::cow_context(bytes.context);
  context->increment_refcount();
  bytes.context = compat::cow_reference(context);
  return bytes;
}

// The last reference to a context takes its bytes and writes to them. This one never writes, so
// while it lives every writer copies.
struct CowSpare {
  CowSpare(RawDataPtr bytes, rust::Fn<void(RawDataPtr)> retire)
      : reference(cow_retain(bytes)), retire(retire) {}
  ~CowSpare() { retire(reference); }

  RawDataPtr reference;
  rust::Fn<void(RawDataPtr)> retire;
};

struct ReadOnlyStorage final : StorageImpl {
  ReadOnlyStorage(RawDataPtr bytes, size_t nbytes, std::shared_ptr<CowSpare> spare,
                  MaterializeFn copy)
      : StorageImpl({}, static_cast<int64_t>(nbytes), take(bytes), allocator_of(bytes.device),
                    /*resizable=*/bytes.device.is_cpu()),
        spare(std::move(spare)),
        copy(copy) {}
  ~ReadOnlyStorage() override { release_resources(); }

  void release_resources() override {
    StorageImpl::release_resources();
    spare.reset();
  }

  static void materialize(StorageImpl* storage) {
    rust::String failure;
    const bool copied = static_cast<ReadOnlyStorage*>(storage)->copy(*storage, failure);
    TORCH_CHECK(failure.empty(), "could not copy read-only memory: ", std::string(failure));
    TORCH_CHECK_WITH(
        OutOfMemoryError, copied,
        "out of memory: writing to a tensor over read-only memory needs a copy of its ",
        storage->nbytes(), " bytes");
  }

  // Kept after the copy too: another thread may still be reading the source.
  std::shared_ptr<CowSpare> spare;
  MaterializeFn copy;
};

inline StorageImpl* storage_new_read_only(RawDataPtr bytes, size_t nbytes, MaterializeFn copy,
                                          rust::Fn<void(size_t)> count,
                                          rust::Fn<void(RawDataPtr)> retire) noexcept {
  bytes.context = compat::cow_reference(new CowContext(take(bytes).move_context()));
  bytes.deleter = c10::impl::cow::cow_deleter;
  auto* storage =
      new ReadOnlyStorage(bytes, nbytes, std::make_shared<CowSpare>(bytes, retire), copy);
  compat::watch_writes(*storage, ReadOnlyStorage::materialize, count);
  return storage;
}

// Gives a warning to this thread's handler, unless that would only print it. During a call from
// Python, the handler keeps it until the call returns, and so needs no GIL.
inline bool warn_through_torch(rust::Str message) noexcept {
  try {
    const c10::WarningHandler* handler = c10::WarningUtils::get_warning_handler();
    if (typeid(*handler) == typeid(c10::WarningHandler)) {
      return false;
    }
    c10::warn({c10::UserWarning(),
               {__func__, "rtorchptr/cpp/cow.h", __LINE__},
               std::string(message),
               /*verbatim=*/false});
    return true;
  } catch (...) {
    return false;
  }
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

// The spare reference of `bytes`, if they are the source that `storage` was made over.
inline std::shared_ptr<CowSpare> cow_spare(const StorageImpl& storage, RawDataPtr bytes) noexcept {
  const auto* ours = dynamic_cast<const ReadOnlyStorage*>(&storage);
  const bool has_spare =
      ours && is_cow(bytes) &&
      compat::cow_context(ours->spare->reference.context) == compat::cow_context(bytes.context);
  return has_spare ? ours->spare : nullptr;
}

RTORCHPTR_EXPOSE(CowCount, &CowContext::refcount_);

inline bool cow_is_last(RawDataPtr bytes) noexcept {
  return compat::cow_context(bytes.context)->*member(CowCount{}) == 1;
}

}  // namespace rtorchptr
