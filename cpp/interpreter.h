// Every function here needs the GIL, and torch to have been imported.
#pragma once

#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/PyInterpreterHooks.h>
#include <c10/core/impl/PythonDispatcherTLS.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>

#include "rtorchptr/cpp/ivalue.h"

#ifdef RTORCHPTR_PYTHON
#include "rtorchptr/cpp/python_values.h"
#endif

namespace rtorchptr {

using c10::OperatorHandle;

inline const c10::impl::PyInterpreterVTable& table() {
  return **c10::impl::getGlobalPyInterpreter();
}

inline rust::String interpreter_name() {
  return table().name();
}

inline void interpreter_decref(Void* object) {
  table().decref(static_cast<PyObject*>(object));
}

inline void interpreter_reset_backward_hooks(const TensorImpl& tensor) {
  table().reset_backward_hooks(&tensor);
}

inline void interpreter_report_error(Void* callback, uint16_t key) {
  table().reportErrorCallback(static_cast<PyObject*>(callback), static_cast<c10::DispatchKey>(key));
}

inline uint16_t dispatch_key(rust::Str name) {
  return static_cast<uint16_t>(c10::parseDispatchKey(std::string(name)));
}

inline bool tensor_is_python_dispatch(const TensorImpl& tensor) noexcept {
  return tensor.is_python_dispatch();
}

inline TensorImpl* interpreter_detach(const TensorImpl& tensor) {
  return table().detach(&tensor).release();
}

inline bool interpreter_is_contiguous(const TensorImpl& tensor, int8_t format) {
  return table().is_contiguous(&tensor, static_cast<c10::MemoryFormat>(format));
}

inline bool interpreter_is_strides_like(const TensorImpl& tensor, int8_t format) {
  return table().is_strides_like(&tensor, static_cast<c10::MemoryFormat>(format));
}

inline bool interpreter_is_non_overlapping_and_dense(const TensorImpl& tensor) {
  return table().is_non_overlapping_and_dense(&tensor);
}

inline c10::Device interpreter_device(const TensorImpl& tensor) {
  return table().device(&tensor);
}

inline int64_t interpreter_dim(const TensorImpl& tensor) {
  return table().dim(&tensor);
}

inline int8_t interpreter_layout(const TensorImpl& tensor) {
  return static_cast<int8_t>(table().layout(&tensor));
}

inline rust::Slice<const int64_t> interpreter_sizes(const TensorImpl& tensor) {
  return slice(table().sizes(&tensor));
}

inline rust::Slice<const int64_t> interpreter_strides(const TensorImpl& tensor) {
  return slice(table().strides(&tensor));
}

inline IValue* symbols(c10::SymIntArrayRef values) {
  c10::impl::GenericList list(c10::SymIntType::get());
  for (const c10::SymInt& value : values) {
    list.push_back(value);
  }
  return new IValue(std::move(list));
}

inline IValue* interpreter_sym_sizes(const TensorImpl& tensor) {
  return symbols(table().sym_sizes(&tensor));
}

inline IValue* interpreter_sym_strides(const TensorImpl& tensor) {
  return symbols(table().sym_strides(&tensor));
}

inline IValue* interpreter_sym_numel(const TensorImpl& tensor) {
  return new IValue(table().sym_numel(&tensor));
}

inline IValue* interpreter_sym_storage_offset(const TensorImpl& tensor) {
  return new IValue(table().sym_storage_offset(&tensor));
}

// `event` counts in the order of `src/c10/interpreter/trace.rs`.
inline void interpreter_trace(uint8_t event, c10::Device device, size_t first, size_t second) {
  const c10::DeviceType type = device.type();
  switch (event) {
    case 0:
      return table().trace_gpu_event_creation(type, first);
    case 1:
      return table().trace_gpu_event_deletion(type, first);
    case 2:
      return table().trace_gpu_event_record(type, first, second);
    case 3:
      return table().trace_gpu_event_wait(type, first, second);
    case 4:
      return table().trace_gpu_event_synchronization(type, first);
    case 5:
      return table().trace_gpu_memory_allocation(type, first);
    case 6:
      return table().trace_gpu_memory_deallocation(type, first);
    case 7:
      return table().trace_gpu_stream_creation(type, first);
    case 8:
      return table().trace_gpu_stream_synchronization(type, first);
    case 9:
      return table().trace_gpu_device_synchronization(type);
  }
}

// An operator and its arguments, which running replaces with its results.
struct Call {
  OperatorHandle op;
  torch::jit::Stack stack;
};

inline std::unique_ptr<Call> call_new(rust::Str name, rust::Str overload) {
  const auto op =
      c10::Dispatcher::singleton().findSchema({std::string(name), std::string(overload)});
  return op ? std::make_unique<Call>(Call{*op, {}}) : nullptr;
}

inline rust::String call_schema(const Call& call) {
  return rust::String::lossy(c10::str(call.op.schema()));
}

inline size_t call_arity(const Call& call) {
  return call.op.schema().arguments().size();
}

inline void call_push(Call& call, const IValue& value) {
  call.stack.push_back(*std::unique_ptr<IValue>(ivalue_copy(value)));
}

#ifdef RTORCHPTR_PYTHON
inline void call_push_python(Call& call, Void* object) {
  const c10::Argument& argument = call.op.schema().arguments().at(call.stack.size());
  call.stack.push_back(from_python({object}, argument.real_type(), argument.N()));
}

inline Void* ivalue_into_python(const IValue& value) {
  return to_python(value).pointer;
}
#endif

// These travel as integers, and torch indexes tables with them.
inline int64_t enum_size(c10::TypePtr type) {
  if (const auto* optional = type->castRaw<c10::OptionalType>()) {
    type = optional->getElementType();
  }
  switch (type->kind()) {
    case c10::TypeKind::ScalarTypeType:
      return static_cast<int64_t>(c10::ScalarType::Undefined);
    case c10::TypeKind::LayoutType:
      return static_cast<int64_t>(c10::Layout::NumOptions);
    case c10::TypeKind::MemoryFormatType:
      return static_cast<int64_t>(c10::MemoryFormat::NumOptions);
    case c10::TypeKind::QSchemeType:
      return c10::COMPILE_TIME_NUM_QSCHEMES;
    default:
      return 0;
  }
}

// Checks each argument against the schema, and adds those that have defaults.
inline void call_check(Call& call) {
  const auto& arguments = call.op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& argument = arguments[i];
    if (i == call.stack.size()) {
      TORCH_CHECK(argument.default_value(), "`", argument.name(), "` is missing");
      call_push(call, *argument.default_value());
      continue;
    }
    const IValue& value = call.stack[i];
    const c10::TypePtr type = value.isTensor() ? c10::TensorType::get() : value.type();
    // Symbols stand wherever the number would, alone or in a list.
    const bool fits = type->isSubtypeOf(*argument.type()) ||
                      type->isSubtypeOf(*argument.real_type()) ||
                      (value.isSymInt() && argument.type()->kind() == c10::TypeKind::NumberType);
    TORCH_CHECK(fits, "`", argument.name(), "` takes ", argument.real_type()->repr_str(), ", not ",
                type->repr_str());
    const int64_t size = enum_size(argument.real_type());
    TORCH_CHECK(size == 0 || !value.isInt() || (value.toInt() >= 0 && value.toInt() < size), "`",
                argument.name(), "` is out of range");
  }
}

inline bool call_has_python_dispatch(const Call& call) {
  const auto is_subclass = [](const IValue& value) {
    return value.isTensor() && value.unsafeToTensorImpl()->is_python_dispatch();
  };
  return c10::impl::TorchDispatchModeTLS::stack_len() > 0 ||
         std::ranges::any_of(call.stack, [&](const IValue& value) {
           return value.isList() ? std::ranges::any_of(value.toListRef(), is_subclass)
                                 : is_subclass(value);
         });
}

inline bool call_has_kernel(const Call& call, uint16_t key) {
  return call.op.hasKernelForDispatchKey(static_cast<c10::DispatchKey>(key));
}

inline void call_dispatch(Call& call) {
  const at::impl::MaybeSetTLSOnEntryGuard snapshot;
  table().dispatch(call.op, &call.stack);
}

// The dispatcher works out the keys, and calls the table. A wrong key could reach a kernel for
// another kind of tensor.
inline void call_python_dispatcher(Call& call) {
  using State = c10::impl::PythonDispatcherTLS;
  const auto restore = c10::make_scope_exit([old = State::get_state()] { State::set_state(old); });
  State::set_state(c10::impl::getGlobalPyInterpreter());
  call.op.callBoxed(call.stack);
}

inline void call_trampoline(Call& call, uint16_t key, bool with_keyset, bool with_op) {
  const auto dispatch_key = static_cast<c10::DispatchKey>(key);
  table().python_op_registration_trampoline(
      call.op, dispatch_key, c10::DispatchKeySet(dispatch_key), &call.stack, with_keyset, with_op);
}

inline IValue* call_results(Call& call) {
  c10::impl::GenericList results(c10::AnyType::get());
  for (IValue& result : call.stack) {
    results.push_back(std::move(result));
  }
  return new IValue(std::move(results));
}

}  // namespace rtorchptr
