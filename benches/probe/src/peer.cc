// The loops of `benches/pointers.rs`, on c10's own pointers.

#include <c10/core/TensorImpl.h>
#include <c10/core/UndefinedTensorImpl.h>

using Strong = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

// What Rust's `black_box` does.
static void observe(Strong pointer) {
  asm volatile("" : : "r"(&pointer) : "memory");
}

extern "C" void peer_clone(const Strong& tensor, uint64_t times) {
  while (times--) observe(tensor);
}

extern "C" void peer_lock(const Weak& weak, uint64_t times) {
  while (times--) observe(weak.lock());
}
