// What every bridge file needs: cxx's types, and how exceptions become `Result`s.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/Exception.h>

#include <exception>
#include <string>

#include "rtorchptr/cpp/libtorch.h"
#include "rust/cxx.h"

#ifdef RTORCHPTR_PYTHON
// From libtorch_python, whose headers would bring in Python's and pybind11's.
namespace torch {
void translate_exception_to_python(const std::exception_ptr&);
}

// In `src/ffi/cpython.rs`.
extern "C" bool rtorchptr_gil_is_held();
#endif

namespace rust::behavior {

template <typename Try, typename Fail>
static void trycatch(Try&& call, Fail&& fail) noexcept try {
  if (rtorchptr::mismatch) [[unlikely]] {
    return fail(rtorchptr::mismatch);
  }
  call();
} catch (const c10::Error& error) {
  fail(error.what_without_backtrace());
} catch (const std::exception& error) {
  const std::string message = error.what();
#ifdef RTORCHPTR_PYTHON
  // This may be a Python exception in transit. Set it again, for `Error::from` to pick up.
  if (rtorchptr_gil_is_held()) {
    torch::translate_exception_to_python(std::current_exception());
  }
#endif
  fail(message);
} catch (...) {
  fail("libtorch threw something that is not an exception");
}

}  // namespace rust::behavior

namespace rtorchptr {

using Void = void;

// Rust shares these objects by `&`, as cells: they change behind a shared reference.
template <typename T>
T& cell(const T& object) {
  return const_cast<T&>(object);
}

inline rust::Slice<const int64_t> slice(c10::IntArrayRef values) {
  return {values.data(), values.size()};
}

// Rust has checked that each value fits.
inline c10::IntArrayRef signed_array(rust::Slice<const size_t> values) {
  static_assert(sizeof(size_t) == sizeof(int64_t));
  return {reinterpret_cast<const int64_t*>(values.data()), values.size()};
}

}  // namespace rtorchptr
