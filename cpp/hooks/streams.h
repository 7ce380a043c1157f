// Where torch tells us that a stream uses some memory, and that a graph is being captured.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/record_stream_ops.h>

#include "rtorchptr/cpp/compat.h"
#include "rtorchptr/cpp/hooks/cuda_allocator.h"
#include "rtorchptr/cpp/hooks/kernels.h"
#include "rtorchptr/cpp/storage.h"
#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr {

// Notes that a stream uses an address. Returns whether any of our memory is there.
using RecordFn = rust::Fn<bool(size_t, c10::Stream)>;
using StartingFn = rust::Fn<void(c10::Stream)>;
using EndedFn = rust::Fn<void()>;

inline std::optional<RecordFn> record_in_rust;

inline const c10::DataPtr& bytes_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
}

inline void check_stream(c10::Device memory, c10::Stream stream) {
  const c10::Device device = stream.device();
  TORCH_CHECK(!device.is_cpu() && (memory.is_cpu() || memory.type() == device.type()),
              "a stream of ", device, " cannot use memory on ", memory);
  const int count = c10::impl::getDeviceGuardImpl(device.type())->deviceCount();
  TORCH_CHECK(device.has_index() && device.index() < count, "there is no device ", device);
}

// Returns whether the memory is ours alone. torch's allocator would skip such memory, or assert
// under `cudaMallocAsync`.
inline bool record_bytes_if_ours(const c10::DataPtr& bytes, c10::Stream stream) {
  // Memory of torch's may have been wrapped too, after a trip through another library.
  return (*record_in_rust)(reinterpret_cast<size_t>(bytes.get()), stream) &&
         !is_from_device_allocator(peek(bytes));
}

inline bool record_if_ours(const at::Tensor& tensor, c10::Stream stream) {
  if (!tensor.has_storage() || tensor.is_meta()) {
    return false;
  }
  check_stream(bytes_of(tensor).device(), stream);
  return record_bytes_if_ours(bytes_of(tensor), stream);
}

inline void hook_record_stream(RecordFn record) {
  record_in_rust = record;
  const auto around = [](const c10::OperatorHandle&, hooks::Stack& stack, auto next) {
    const auto arguments = torch::jit::last(stack, 2);
    record_if_ours(arguments[0].toTensor(), arguments[1].toStream()) ? torch::jit::drop(stack, 2)
                                                                     : next();
  };
  hooks::stand_in_front({"aten::record_stream", ""}, around);
}

// Stands in front of torch's allocator of pinned memory. Each `non_blocking` copy calls
// `record_event`, and `CUDAGraph` calls the pool functions around its capture.
class HostAllocatorFront final : public at::HostAllocator {
 public:
  HostAllocatorFront(c10::DeviceType kind, StartingFn starting, EndedFn ended)
      : inner_(at::getHostAllocator(kind)), kind_(kind), starting_(starting), ended_(ended) {}

  bool record_event(void* data, void* context, c10::Stream stream) override {
    const bool ours = (*record_in_rust)(reinterpret_cast<size_t>(data), stream);
    return inner_->record_event(data, context, stream) || ours;
  }

  void begin_allocate_to_pool(c10::MempoolId_t pool,
                              std::function<bool(c10::Stream)> filter) override {
    inner_->begin_allocate_to_pool(pool, std::move(filter));
    const auto* backend = c10::impl::getDeviceGuardImpl(kind_);
    starting_(backend->getStream(backend->getDevice()));
  }

  void end_allocate_to_pool(c10::MempoolId_t pool) override {
    inner_->end_allocate_to_pool(pool);
    ended_();
  }

#define FORWARD(Result, name, parameters, arguments) \
  Result name parameters override {                  \
    return inner_->name arguments;                   \
  }

  FORWARD(c10::DataPtr, allocate, (size_t nbytes), (nbytes))
  FORWARD(bool, is_simple_data_ptr, (const c10::DataPtr& bytes) const, (bytes))
  FORWARD(c10::DeleterFnPtr, raw_deleter, () const, ())
  FORWARD(void, copy_data, (void* to, const void* from, size_t nbytes) const, (to, from, nbytes))
  FORWARD(void, empty_cache, (), ())
  FORWARD(at::HostStats, get_stats, (), ())
  FORWARD(void, reset_accumulated_stats, (), ())
  FORWARD(void, reset_peak_stats, (), ())
  FORWARD(void, release_pool, (c10::MempoolId_t pool), (pool))
  RTORCHPTR_HOST_ALLOCATOR_SINCE_2_14(FORWARD)
  RTORCHPTR_HOST_ALLOCATOR_SINCE_2_16(FORWARD)

#undef FORWARD

 private:
  at::HostAllocator* inner_;
  c10::DeviceType kind_;
  StartingFn starting_;
  EndedFn ended_;
};

inline void hook_allocators(c10::Device device, StartingFn starting, EndedFn ended) {
  if (device.is_cuda()) {
    cuda_allocator_intercept_streams<record_bytes_if_ours>();
  }
  if (at::getHostAllocator(device.type())) {
    auto* front = new HostAllocatorFront(device.type(), starting, ended);
    // Another thread may pick it up at once.
    std::atomic_thread_fence(std::memory_order_release);
    at::setHostAllocator(device.type(), front, /*priority=*/UINT8_MAX);
  }
}

// Returns false for host memory that is not pinned.
inline bool tensor_record_stream(const TensorImpl& impl, c10::Stream stream) {
  at::Tensor tensor(share(impl));
  check_stream(tensor.device(), stream);
  if (!tensor.is_cpu()) {
    at::_ops::record_stream::call(tensor, stream);
    return true;
  }
  const c10::DataPtr& bytes = bytes_of(tensor);
  at::HostAllocator* pinned = at::getHostAllocator(stream.device_type());
  return !bytes.get() || (pinned && pinned->record_event(bytes.get(), bytes.get_context(), stream));
}

}  // namespace rtorchptr
