// The kernel in front of `copy_`. It obeys guards, and tells of each copy that is left in flight.
//
// Two hooks want one there, and a kernel that is in use cannot be replaced. So they share this.
#pragma once

#include <ATen/ops/copy_ops.h>

#include "rtorchptr/cpp/async_copy.h"
#include "rtorchptr/cpp/hooks/kernels.h"
#include "rtorchptr/cpp/written_arguments.h"

namespace rtorchptr::hooks {

// Takes the address of the host's bytes, their number, whether the copy writes them, and its
// stream.
using QueuedFn = rust::Fn<void(size_t, size_t, bool, c10::Stream)>;

inline std::atomic<const QueuedFn*> queued_in_rust;

template <typename Copy>
void copy_checked(const WrittenArguments& written, const at::Tensor& to, const at::Tensor& from,
                  bool non_blocking, const Copy& copy) {
  if (is_near_guard(to)) {
    written.check(Stack{to, from, non_blocking});
  }
  copy();
  if (const QueuedFn* queued = queued_in_rust.load(std::memory_order_acquire)) {
    if (const auto it = async_copy(to, from, non_blocking)) {
      (*queued)(first_address(it->host), it->host.nbytes(), it->writes_host, it->stream);
    }
  }
}

// Only the first call adds it. Calls must not overlap.
inline c10::OperatorName add_copy_kernel() {
  const c10::OperatorName name(at::_ops::copy_::name, at::_ops::copy_::overload_name);
  if (static bool is_in; std::exchange(is_in, true)) {
    return name;
  }
  const WrittenArguments written(*c10::Dispatcher::singleton().findSchema(name));
  if (Next(name).is_the_backend()) {
    add_typed_kernel(name,
                     [=](DispatchKeySet keys, at::Tensor& to, const at::Tensor& from,
                         bool non_blocking) -> at::Tensor& {
                       copy_checked(written, to, from, non_blocking, [&] {
                         at::_ops::copy_::redispatch(later(keys), to, from, non_blocking);
                       });
                       return to;
                     });
  } else {
    stand_in_front(name, [=](const OperatorHandle&, Stack& stack, auto next) {
      const Stack given = torch::jit::last(stack, 3).vec();
      copy_checked(written, given[0].toTensor(), given[1].toTensor(), given[2].toBool(), next);
    });
  }
  return name;
}

inline void hook_copies(QueuedFn queued) {
  queued_in_rust = new QueuedFn(queued);
  add_copy_kernel();
}

}  // namespace rtorchptr::hooks
