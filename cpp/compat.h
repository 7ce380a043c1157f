// Every difference between the supported versions of torch.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/impl/COWDeleter.h>
#include <torch/headeronly/version.h>

#if TORCH_VERSION_MINOR < 13
#include <ATen/NamedTensorUtils.h>
#endif

#include "rtorchptr/cpp/bridge.h"
#include "rtorchptr/cpp/private_members.h"

namespace rtorchptr::compat {

using CowContext = c10::impl::cow::COWDeleterContext;

// Between a copy-on-write context and what a `DataPtr` has as its context. Making one of those
// takes over a reference.
#if TORCH_VERSION_MINOR >= 16

inline void* cow_reference(CowContext* context) {
  return new c10::impl::cow::COWReference(context);
}

inline CowContext* cow_context(void* reference) {
  return static_cast<c10::impl::cow::COWReference*>(reference)->ctx;
}

#else

inline void* cow_reference(CowContext* context) {
  return context;
}

inline CowContext* cow_context(void* reference) {
  return static_cast<CowContext*>(reference);
}

#endif

// Takes over an autograd node that is fresh from `new`. An older torch has them in `shared_ptr`s,
// with a deleter that does not recurse down a long graph.
template <typename Pointer>
Pointer own_node(typename Pointer::element_type* node) {
  if constexpr (requires { Pointer::unsafe_steal_from_new(node); }) {
    return Pointer::unsafe_steal_from_new(node);
  } else {
    return Pointer(node, [](auto* dead) { deleteNode(dead); });
  }
}

// From 2.15, Python can watch each node that autograd makes.
template <typename Pointer>
void announce_node(const Pointer& node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) {
    fire_node_creation_hooks(node);
  }
}

using Materializer = void (*)(c10::StorageImpl*);

#if TORCH_VERSION_MINOR >= 13

inline constexpr bool kHasMaterializer = true;

inline void watch_writes(c10::StorageImpl& storage, Materializer materialize,
                         rust::Fn<void(size_t)>) {
  storage.set_materializer(materialize);
}

inline void stop_watching_writes(c10::StorageImpl& storage) {
  storage.clear_materializer();
}

RTORCHPTR_EXPOSE(Materializes, &c10::StorageImpl::materialize_fn_);

// Puts `ours` in or takes it out, unless the storage has another. Returns whether it has ours now.
inline bool swap_materializer(c10::StorageImpl& storage, Materializer ours, bool wanted) {
  auto& slot = storage.*member(Materializes{});
  if (!slot || slot == ours) {
    slot = wanted ? ours : nullptr;
  }
  return slot == ours;
}

inline bool has_named_tensors() noexcept {
  return false;
}

inline rust::Vec<rust::String> tensor_names(const c10::TensorImpl&) {
  TORCH_CHECK(false, "this torch has no named tensors");
}

inline void tensor_propagate_names(const c10::TensorImpl&, rust::Slice<const rust::Str>, bool) {
  TORCH_CHECK(false, "this torch has no named tensors");
}

#else

inline constexpr bool kHasMaterializer = false;

// torch makes the copy itself, through the storage's allocator. That is the one place to count it.
inline void watch_writes(c10::StorageImpl& storage, Materializer, rust::Fn<void(size_t)> count) {
  struct Counting final : c10::Allocator {
    explicit Counting(rust::Fn<void(size_t)> count) : count(count) {}
    c10::DataPtr allocate(size_t size) override { return c10::GetCPUAllocator()->allocate(size); }
    void copy_data(void* to, const void* from, size_t size) const override {
      default_copy_data(to, from, size);
      count(size);
    }
    rust::Fn<void(size_t)> count;
  };
  static auto* const allocator = new Counting(count);
  storage.set_allocator(allocator);
}

inline void stop_watching_writes(c10::StorageImpl&) {}

inline bool swap_materializer(c10::StorageImpl&, Materializer, bool) {
  return false;
}

inline bool has_named_tensors() noexcept {
  return true;
}

inline rust::Vec<rust::String> tensor_names(const c10::TensorImpl& tensor) {
  rust::Vec<rust::String> names;
  for (const at::Dimname& name : at::impl::get_names(&tensor)) {
    names.push_back(name.symbol().toUnqualString());
  }
  return names;
}

inline void tensor_propagate_names(const c10::TensorImpl& tensor,
                                   rust::Slice<const rust::Str> names, bool validate) {
  std::vector<at::Dimname> parsed;
  for (const rust::Str name : names) {
    parsed.push_back(at::Dimname::fromSymbol(c10::Symbol::dimname(std::string(name))));
  }
  at::namedinference::propagate_names(&cell(tensor), parsed, validate);
}

#endif

}  // namespace rtorchptr::compat

// The virtual functions that later versions add to classes that we derive from. They are macros so
// that only their users need the headers.
// clang-format off
#if TORCH_VERSION_MINOR >= 14
#define RTORCHPTR_HOST_ALLOCATOR_SINCE_2_14(X)                                                    \
  X(void, record_history,                                                                         \
    (bool on, c10::CachingDeviceAllocator::CreateContextFn recorder, size_t limit,                \
     c10::CachingDeviceAllocator::RecordContext when, bool clear),                                \
    (on, recorder, limit, when, clear))                                                           \
  X(bool, is_history_enabled, () const, ())                                                       \
  X(std::vector<at::HostSegmentInfo>, get_segments, (), ())                                       \
  X(std::vector<c10::CachingDeviceAllocator::TraceEntry>, get_traces, (), ())                     \
  X(void, record_external_register, (void* data, size_t nbytes), (data, nbytes))                  \
  X(void, record_external_unregister, (void* data), (data))
#else
#define RTORCHPTR_HOST_ALLOCATOR_SINCE_2_14(X)
#endif

#if TORCH_VERSION_MINOR >= 16
#define RTORCHPTR_HOST_ALLOCATOR_SINCE_2_16(X)                                                    \
  X(void, create_pool, (c10::MempoolId_t pool), (pool))                                           \
  X(void, begin_allocate_current_thread_to_pool, (c10::MempoolId_t pool), (pool))                 \
  X(void, end_allocate_current_thread_to_pool, (c10::MempoolId_t pool), (pool))                   \
  X(int, get_pool_use_count, (c10::MempoolId_t pool), (pool))                                     \
  X(bool, retain_pool, (c10::MempoolId_t pool), (pool))                                           \
  X(bool, is_host_mem_pool, (c10::MempoolId_t pool), (pool))                                      \
  X(std::optional<c10::AllocationStreamInfo>, allocation_stream_info, (const void* data) const,   \
    (data))
#define RTORCHPTR_INTERPRETER_SINCE_2_16(X) X(bool backed_size_oblivious())
#else
#define RTORCHPTR_HOST_ALLOCATOR_SINCE_2_16(X)
#define RTORCHPTR_INTERPRETER_SINCE_2_16(X)
#endif
// clang-format on
