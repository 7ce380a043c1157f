// A listener in the one slot of torch's GPU trace, which passes each event on to what was there.
#pragma once

#include <c10/core/TensorImpl.h>
#include <c10/core/impl/GPUTrace.h>

#include "rtorchptr/cpp/compat.h"

namespace rtorchptr {

// The kind, numbered as `cuda::TraceKind`; then an event, a stream and an address, or 0 for none.
using TraceFn = rust::Fn<void(uint8_t, size_t, size_t, size_t)>;

// Is given something to pass to `trace_forward`.
using ForwardFn = rust::Fn<void(const Void*)>;

inline void trace_forward(const Void* call) {
  (*static_cast<const std::function<void()>*>(call))();
}

class TraceListener final : public c10::impl::PyInterpreterVTable {
  using GPUTrace = c10::impl::GPUTrace;
  using Kind = c10::DeviceType;
  using Tensor = const c10::TensorImpl*;
  using Op = const c10::OperatorHandle&;
  using Stack = torch::jit::Stack*;
  using Format = c10::MemoryFormat;
  using Key = c10::DispatchKey;
  using Keys = c10::DispatchKeySet;

 public:
  TraceListener(TraceFn notify, ForwardFn forward) : notify_(notify), forward_(forward) {
    while (!GPUTrace::gpuTraceState.compare_exchange_weak(previous_, &interpreter_)) {
    }
    GPUTrace::haveState = true;
  }

#define EVENT(name, parameters, arguments, ...)                                             \
  void trace_gpu_##name parameters const override {                                         \
    notify_(__VA_ARGS__);                                                                   \
    if (previous_) {                                                                        \
      const std::function<void()> call = [&] { (*previous_)->trace_gpu_##name arguments; }; \
      forward_(&call);                                                                      \
    }                                                                                       \
  }

  EVENT(event_creation, (Kind k, uintptr_t event), (k, event), 0, event, 0, 0)
  EVENT(event_deletion, (Kind k, uintptr_t event), (k, event), 1, event, 0, 0)
  EVENT(event_record, (Kind k, uintptr_t event, uintptr_t on), (k, event, on), 2, event, on, 0)
  EVENT(event_wait, (Kind k, uintptr_t event, uintptr_t on), (k, event, on), 3, event, on, 0)
  EVENT(event_synchronization, (Kind k, uintptr_t event), (k, event), 4, event, 0, 0)
  EVENT(memory_allocation, (Kind k, uintptr_t address), (k, address), 5, 0, 0, address)
  EVENT(memory_deallocation, (Kind k, uintptr_t address), (k, address), 6, 0, 0, address)
  EVENT(stream_creation, (Kind k, uintptr_t stream), (k, stream), 7, 0, stream, 0)
  EVENT(stream_synchronization, (Kind k, uintptr_t stream), (k, stream), 8, 0, stream, 0)
  EVENT(device_synchronization, (Kind k), (k), 9, 0, 0, 0)

// The slot takes a whole interpreter, and torch uses none of the rest through it.
#define UNUSED(signature)                                      \
  signature const override {                                   \
    TORCH_CHECK(false, "the GPU trace is not an interpreter"); \
  }

  UNUSED(std::string name())
  UNUSED(void incref(PyObject*))
  UNUSED(void decref(PyObject*))
  UNUSED(bool try_incref(const c10::impl::PyObjectSlot&))
  UNUSED(size_t refcnt(PyObject*))
  UNUSED(c10::intrusive_ptr<c10::TensorImpl> detach(Tensor))
  UNUSED(void dispatch(Op, Stack))
  UNUSED(void reportErrorCallback(PyObject*, Key))
  UNUSED(void python_op_registration_trampoline(Op, Key, Keys, Stack, bool, bool))
  UNUSED(void throw_abstract_impl_not_imported_error(std::string, const char*, const char*))
  UNUSED(void python_dispatcher(Op, Keys, Stack))
  UNUSED(bool is_contiguous(Tensor, Format))
  UNUSED(c10::SymBool sym_is_contiguous(Tensor, Format))
  UNUSED(bool is_strides_like(Tensor, Format))
  UNUSED(bool is_non_overlapping_and_dense(Tensor))
  UNUSED(c10::Device device(Tensor))
  UNUSED(int64_t dim(Tensor))
  UNUSED(c10::IntArrayRef strides(Tensor))
  UNUSED(c10::IntArrayRef sizes(Tensor))
  UNUSED(c10::SymIntArrayRef sym_sizes(Tensor))
  UNUSED(c10::Layout layout(Tensor))
  UNUSED(int64_t numel(Tensor))
  UNUSED(c10::SymInt sym_numel(Tensor))
  UNUSED(c10::SymIntArrayRef sym_strides(Tensor))
  UNUSED(c10::SymInt sym_storage_offset(Tensor))
  UNUSED(void reset_backward_hooks(Tensor))
  RTORCHPTR_INTERPRETER_SINCE_2_16(UNUSED)

#undef EVENT
#undef UNUSED

 private:
  TraceFn notify_;
  ForwardFn forward_;
  const c10::impl::PyInterpreter* previous_ = nullptr;
  const c10::impl::PyInterpreter interpreter_{this};
};

// Only the first call counts.
inline void trace_listen(TraceFn notify, ForwardFn forward) noexcept {
  [[maybe_unused]] static auto* const listener = new TraceListener(notify, forward);
}

}  // namespace rtorchptr
