// What `check_copies` has to see of operators, on every thread, and of queries that the GPU trace
// leaves out.
#pragma once

#include <ATen/record_function.h>

#include "rtorchptr/cpp/async_copy.h"
#include "rtorchptr/cpp/hooks/virtuals.h"
#include "rtorchptr/cpp/stream.h"
#include "rtorchptr/cpp/written_arguments.h"

namespace rtorchptr::hooks {

// `src/ffi/copy_observer.rs` describes each.
struct CopyObserver {
  rust::Fn<void(size_t, size_t)> pinned;
  rust::Fn<void(const TensorImpl&, bool, bool, c10::Stream)> copying;
  rust::Fn<bool(size_t, size_t)> is_in_flight;
  rust::Fn<void(const TensorImpl&, rust::Str, bool, bool)> uses;
  rust::Fn<void(size_t)> event_has_finished;
  rust::Fn<void(c10::Stream)> stream_has_finished;
};

inline std::optional<CopyObserver> copy_observer;

// These touch no element themselves, though their schemas do not say so.
inline constexpr std::string_view kTouchNothing[] = {
    "aten::_foreach_copy_", "aten::_to_copy",      "aten::_unsafe_view",
    "aten::is_pinned",      "aten::is_same_size",  "aten::is_set_to",
    "aten::lift",           "aten::record_stream", "aten::resize_",
    "aten::resize_as_",     "aten::set_",          "aten::_has_same_storage_numel"};

// These touch only the elements that another argument picks.
inline constexpr std::string_view kPickers[] = {"index", "gather", "scatter",  "take",
                                                "put",   "masked", "embedding"};

inline bool is_pinned_tensor(const at::Tensor& tensor) {
  return host_storage(tensor) && is_pinned(reinterpret_cast<const uint8_t*>(first_address(tensor)));
}

inline bool is_near_flight(const at::Tensor& tensor) {
  const StorageImpl* storage = host_storage(tensor);
  return storage &&
         copy_observer->is_in_flight(
             first_address(tensor),
             reinterpret_cast<size_t>(storage_peek_unchecked(*storage).data) + storage->nbytes());
}

inline void observe_uses(const at::RecordFunction& call) {
  bool is_near = false, has_device = false;
  for (const c10::IValue& input : call.inputs()) {
    for_each_tensor(input, [&](const at::Tensor& tensor) {
      is_near |= is_near_flight(tensor);
      has_device |= tensor.defined() && !tensor.is_cpu();
    });
  }
  const auto found = is_near ? call.operator_name() : std::nullopt;
  const auto op = found ? c10::Dispatcher::singleton().findSchema(*found) : std::nullopt;
  if (!op || is_composite(*op) || op->hasTag(at::Tag::inplace_view)) {
    return;
  }
  const std::string& name = found->name;
  if (std::ranges::count(kTouchNothing, name) || name.ends_with("_like") ||
      name.starts_with("aten::new_") || name.starts_with("aten::unsafe_split") ||
      (has_device && name == "aten::copy_")) {
    return;
  }
  const bool picks =
      std::ranges::any_of(kPickers, [&](auto word) { return name.find(word) != name.npos; });
  for (size_t place = 0; place < call.inputs().size(); ++place) {
    const c10::AliasInfo* alias = op->schema().arguments()[place].alias_info();
    for_each_tensor(call.inputs()[place], [&](const at::Tensor& tensor) {
      // Beside a device's tensor, all but a scalar is sent there, in the stream's order.
      const bool is_sent = has_device && tensor.dim() > 0 && name.starts_with("aten::");
      if ((!alias || alias->isWrite()) && !is_sent && is_near_flight(tensor)) {
        copy_observer->uses(*tensor.unsafeGetTensorImpl(), name, alias != nullptr,
                            picks && place == 0);
      }
    });
  }
}

inline std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& call) {
  const auto inputs = call.inputs();
  if (std::string_view(call.name()) == "aten::copy_" && inputs.size() == 3) {
    const auto copy = async_copy(inputs[0].toTensor(), inputs[1].toTensor(), true);
    if (copy && is_pinned_tensor(copy->host)) {
      copy_observer->copying(*copy->host.unsafeGetTensorImpl(), copy->writes_host,
                             inputs[2].toBool(), copy->stream);
    }
  }
  observe_uses(call);
  return nullptr;
}

inline void after_operator(const at::RecordFunction& call, at::ObserverContext*) {
  const std::string_view name = call.name();
  if (name == "aten::empty" || name == "aten::empty_strided" || name == "aten::_pin_memory") {
    for (const c10::IValue& output : call.outputs()) {
      if (output.isTensor() && is_pinned_tensor(output.toTensor())) {
        copy_observer->pinned(first_address(output.toTensor()),
                              output.toTensor().storage().nbytes());
      }
    }
  }
}

// `torch.Event` and `torch.Stream` ask through these, and Python cannot patch their classes.
inline void observe_queries() {
  using Backend = c10::impl::DeviceGuardImplInterface;
  static bool (*query_event)(const Backend*, void*);
  static bool (*query_stream)(const Backend*, const c10::Stream&);
  const auto of_event = [](const Backend* self, void* event) {
    return query_event(self, event) &&
           (copy_observer->event_has_finished(reinterpret_cast<size_t>(event)), true);
  };
  const auto of_stream = [](const Backend* self, const c10::Stream& stream) {
    return query_stream(self, stream) && (copy_observer->stream_has_finished(stream), true);
  };
  const Backend* backend = getDeviceGuardImpl(c10::kCUDA);
  replace_virtual(backend, &Backend::queryEvent, of_event, query_event);
  replace_virtual(backend, &Backend::queryStream, of_stream, query_stream);
}

inline uint64_t observe_copies(decltype(CopyObserver::pinned) pinned,
                               decltype(CopyObserver::copying) copying,
                               decltype(CopyObserver::is_in_flight) is_in_flight,
                               decltype(CopyObserver::uses) uses,
                               decltype(CopyObserver::event_has_finished) event_has_finished,
                               decltype(CopyObserver::stream_has_finished) stream_has_finished) {
  if (!copy_observer) {
    copy_observer = {pinned, copying, is_in_flight, uses, event_has_finished, stream_has_finished};
    if (c10::impl::hasDeviceGuardImpl(c10::kCUDA)) {
      observe_queries();
    }
  }
  return at::addGlobalCallback(at::RecordFunctionCallback(before_operator, after_operator)
                                   .scopes({at::RecordScope::FUNCTION})
                                   .needsInputs(true)
                                   .needsOutputs(true));
}

inline void stop_observing_copies(uint64_t handle) {
  at::removeCallback(handle);
}

// Of bytes that another thread may be writing. It is 0 if the storage no longer has them.
inline uint64_t storage_digest(const StorageImpl& storage, size_t start, size_t end) noexcept {
  const auto first = reinterpret_cast<size_t>(storage_peek_unchecked(storage).data);
  const bool has_them = first <= start && end <= first + storage.nbytes();
  const std::string_view bytes(reinterpret_cast<const char*>(start), end - start);
  return has_them ? std::max<uint64_t>(std::hash<std::string_view>{}(bytes), 1) : 0;
}

}  // namespace rtorchptr::hooks
