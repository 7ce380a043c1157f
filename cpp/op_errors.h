// Exceptions that keep their class, from an operator to Rust and from a kernel to torch.
#pragma once

#include <c10/core/impl/PyInterpreterHooks.h>
#include <c10/util/ScopeExit.h>

#include "rtorchptr/cpp/op_values.h"

namespace rtorchptr::ops {

// In the order of `ErrorClass` in `crates/types/src/ops/failure.rs`.
template <typename... Classes>
struct ClassList {
  // -1 for none of them.
  static int8_t code_of(const c10::Error& error) {
    int8_t code = 0;
    return ((dynamic_cast<const Classes*>(&error) || (++code, false)) || ...) ? code : -1;
  }

  [[noreturn]] static void raise(int64_t code, const std::string& message) {
    const c10::SourceLocation here{__func__, "rtorchptr/cpp/op_errors.h", __LINE__};
    ((code-- == 0 ? throw Classes(here, message) : void()), ...);
    throw c10::Error(here, message);
  }
};

using ErrorClasses =
    ClassList<c10::ValueError, c10::TypeError, c10::IndexError, c10::NotImplementedError,
              c10::BufferError, c10::OutOfMemoryError, c10::LinAlgError>;

// What an operator threw.
class Thrown {
 public:
  // Of the exception that is being handled.
  Thrown() : exception_(std::current_exception()) {
    try {
      throw;
    } catch (const c10::Error& error) {
      code_ = ErrorClasses::code_of(error);
    } catch (const std::exception& error) {
      // Their headers would bring in Python's.
      const std::string_view type = typeid(error).name();
      is_pythons_ = type.ends_with("python_error") || type.ends_with("error_already_setE");
    }
  }

  int8_t class_code() const noexcept { return code_; }
  bool is_pythons() const noexcept { return is_pythons_; }
  void rethrow() const { std::rethrow_exception(exception_); }

 private:
  std::exception_ptr exception_;
  int8_t code_ = -1;
  bool is_pythons_ = false;
};

// Throws what a kernel gave in place of its results. The numbers are `rtorchptr_types::abi::cause`.
[[noreturn]] inline void raise_failure(const std::string& op, std::span<const Value> failure) {
  const int64_t cause = failure[0].first, detail = failure.size() > 2 ? failure[2].first : 0;
  if (auto* const raiser = reinterpret_cast<PyObject*>(detail); cause == 7 && raiser) {
    // This calls it, and throws its exception in a form that torch can carry to any thread.
    const c10::impl::PyInterpreter& python = *c10::impl::getGlobalPyInterpreter();
    const auto release = c10::make_scope_exit([&] { python->decref(raiser); });
    python->reportErrorCallback(raiser, c10::DispatchKey::Undefined);
  }
  static constexpr int8_t kClassOfCause[] = {-1, 0, 1, 1, 4, 5, -1, -1, -1, 3};
  const int64_t code = cause == 12                         ? detail
                       : cause < std::ssize(kClassOfCause) ? kClassOfCause[cause]
                                                           : -1;
  ErrorClasses::raise(code, c10::str(op, ": ", failure[1].text()));
}

}  // namespace rtorchptr::ops
