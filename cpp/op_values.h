// Between the table's values and `IValue`s. `crates/types/src/abi/operators.rs` says what each
// is.
#pragma once

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>

#include <bit>
#include <forward_list>
#include <map>
#include <span>

#include "rtorchptr/cpp/tensor.h"

namespace rtorchptr::ops {

using c10::IValue;
using c10::TypeKind;

enum class Tag : uint32_t {
  None,
  Bool,
  Int,
  Float,
  Complex,
  Str,
  DType,
  Layout,
  MemoryFormat,
  Device,
  Tensor,
  List,
  Named,
  Spec,
  Formula,
  Symbol,
  Operation,
  Failure,
  Other,
  Unknown,
};

struct Value {
  Tag tag;
  int64_t first = 0;
  int64_t second = 0;

  template <typename T>
  static Value at(Tag tag, const T* address, size_t len = 0) {
    return {tag, reinterpret_cast<int64_t>(address), static_cast<int64_t>(len)};
  }
  static Value real(Tag tag, double first, double second = 0) {
    return {tag, std::bit_cast<int64_t>(first), std::bit_cast<int64_t>(second)};
  }

  std::span<const Value> items() const {
    return {reinterpret_cast<const Value*>(first), static_cast<size_t>(second)};
  }
  std::string_view text() const {
    return {reinterpret_cast<const char*>(first), static_cast<size_t>(second)};
  }
  double real() const { return std::bit_cast<double>(first); }
};
static_assert(sizeof(Value) == 24);

struct Sink {
  void (*accept)(void* context, const Value* values, size_t len);
  void* context;
};

inline const char* describe(const Value& value) {
  constexpr const char* names[] = {
      "None",     "a bool",    "an integer",         "a float",         "a complex number",
      "a string", "a dtype",   "a layout",           "a memory format", "a device",
      "a tensor", "this list", "a keyword argument", "a tensor"};
  return value.tag <= Tag::Spec ? names[static_cast<size_t>(value.tag)]
                                : "an integer beyond 64 bits";
}

// What the formulas in one call of a shape function stand for.
struct Symbols {
  // The kernel has run, and its results have told each size that depends on the data.
  bool are_real = false;
  std::vector<c10::SymInt> given{};
  std::map<int64_t, c10::SymInt> unknown{};

  const c10::SymInt& unknown_size(int64_t number) {
    if (!unknown.contains(number)) {
      TORCH_CHECK(!are_real, "a SymInt::unknown() must be the whole size of one dimension");
      // Only Python can make a symbol. `src/ops/tracing.py` defines this.
      const auto make =
          c10::Dispatcher::singleton().findSchemaOrThrow("_rtorchptr::unknown_size", "");
      std::vector<IValue> stack;
      make.callBoxed(stack);
      unknown[number] = stack.back().toSymInt();
    }
    return unknown[number];
  }
};

// Looks into `IValue`s, which must outlive what it gives.
class Viewer {
 public:
  // For a shape function, which may have symbols.
  explicit Viewer(Symbols* symbols = nullptr) : symbols_(symbols) {}

  Value view(const IValue& value, const c10::Type& declared) {
    if (value.isTensor()) [[likely]] {
      const at::Tensor& tensor = value.toTensor();
      return !tensor.defined() ? Value{Tag::None}
             : symbols_        ? spec(tensor)
                               : Value::at(Tag::Tensor, tensor.unsafeGetTensorImpl());
    }
    const auto* optional = declared.castRaw<c10::OptionalType>();
    const c10::Type& type = optional ? *optional->getElementType() : declared;
    if (value.isInt()) {
      return {type.kind() == TypeKind::ScalarTypeType     ? Tag::DType
              : type.kind() == TypeKind::LayoutType       ? Tag::Layout
              : type.kind() == TypeKind::MemoryFormatType ? Tag::MemoryFormat
                                                          : Tag::Int,
              value.toInt()};
    } else if (value.isList()) {
      const auto* list = type.castRaw<c10::ListType>();
      std::vector<Value> items;
      for (const IValue& item : value.toListRef()) {
        items.push_back(view(item, list ? *list->getElementType() : type));
      }
      return keep(Tag::List, std::move(items));
    } else if (value.isSymInt()) {
      // A `Scalar` has no room for a symbol.
      return type.kind() == TypeKind::NumberType
                 ? Value{Tag::Int, value.toSymInt().guard_int(__FILE__, __LINE__)}
                 : integer(value.toSymInt());
    } else if (value.isDouble() || value.isSymFloat()) {
      return Value::real(Tag::Float, value.toSymFloat().guard_float(__FILE__, __LINE__));
    } else if (value.isBool() || value.isSymBool()) {
      return {Tag::Bool, value.toSymBool().guard_bool(__FILE__, __LINE__)};
    } else if (value.isComplexDouble()) {
      return Value::real(Tag::Complex, value.toComplexDouble().real(),
                         value.toComplexDouble().imag());
    } else if (value.isString()) {
      return Value::at(Tag::Str, value.toStringRef().data(), value.toStringRef().size());
    } else if (value.isDevice()) {
      return {Tag::Device, static_cast<int64_t>(value.toDevice().type()), value.toDevice().index()};
    }
    return {value.isNone() ? Tag::None : Tag::Other};
  }

 private:
  Value keep(Tag tag, std::vector<Value> items) {
    const auto& kept = lists_.emplace_front(std::move(items));
    return Value::at(tag, kept.data(), kept.size());
  }

  Value integer(const c10::SymInt& value) {
    if (!symbols_ || !value.is_symbolic()) {
      return {Tag::Int, value.guard_int(__FILE__, __LINE__)};
    }
    symbols_->given.push_back(value);
    return keep(Tag::Formula, {{Tag::Symbol, std::ssize(symbols_->given) - 1}});
  }

  Value spec(const at::Tensor& tensor) {
    std::vector<Value> items{{Tag::DType, static_cast<int64_t>(tensor.scalar_type())}};
    for (const c10::SymInt& size : tensor.sym_sizes()) {
      items.push_back(integer(size));
    }
    return keep(Tag::Spec, std::move(items));
  }

  Symbols* symbols_;
  std::forward_list<std::vector<Value>> lists_;
};

// Makes `IValue`s of a declared type.
struct Maker {
  // For the results of a shape function.
  Symbols* symbols = nullptr;
  // As in `tensor + 1`.
  bool takes_numbers_as_tensors = false;

  // Whether it fits. That is found without an exception, since overloads are tried in turn.
  bool make(const Value& value, const c10::Type& type, IValue& made) const {
    const auto is = [&](Tag tag, auto&& result) {
      return value.tag == tag && (made = result(), true);
    };
    const auto code = [&](Tag tag, auto end) {
      return static_cast<uint64_t>(value.first) < static_cast<uint64_t>(end) &&
             is(tag, [&] { return value.first; });
    };
    switch (type.kind()) {
      case TypeKind::TensorType:
        return is(Tag::Tensor,
                  [&] { return at::Tensor(share(*reinterpret_cast<TensorImpl*>(value.first))); }) ||
               (symbols && is(Tag::Spec, [&] { return tensor(value.items()); })) ||
               (takes_numbers_as_tensors && make(value, *c10::NumberType::get(), made) &&
                (made = at::native::wrapped_scalar_tensor(made.toScalar()), true));
      case TypeKind::OptionalType:
        return value.tag == Tag::None || make(value, *type.containedType(0), made);
      case TypeKind::ListType:
        return value.tag == Tag::List && make_list(value.items(), type.containedType(0), made);
      case TypeKind::SymIntType:
      case TypeKind::IntType:
        return is(Tag::Int, [&] { return value.first; }) ||
               (symbols && is(Tag::Formula, [&] { return integer(value); }));
      case TypeKind::SymFloatType:
      case TypeKind::FloatType:
        return is(Tag::Float, [&] { return value.real(); }) ||
               is(Tag::Int, [&] { return static_cast<double>(value.first); });
      case TypeKind::SymBoolType:
      case TypeKind::BoolType:
        return is(Tag::Bool, [&] { return value.first != 0; });
      case TypeKind::ComplexType:
        return is(Tag::Complex, [&] {
          return c10::complex<double>(value.real(), std::bit_cast<double>(value.second));
        });
      case TypeKind::NumberType:
        return make(value, *c10::IntType::get(), made) ||
               make(value, *c10::FloatType::get(), made) ||
               make(value, *c10::BoolType::get(), made) ||
               make(value, *c10::ComplexType::get(), made);
      case TypeKind::StringType:
        return is(Tag::Str, [&] { return value.text(); });
      case TypeKind::DeviceObjType:
        return is(Tag::Device, [&] {
          return c10::Device(static_cast<c10::DeviceType>(value.first), value.second);
        });
      // torch indexes tables with these.
      case TypeKind::ScalarTypeType:
        return code(Tag::DType, c10::ScalarType::Undefined);
      case TypeKind::LayoutType:
        return code(Tag::Layout, c10::Layout::NumOptions);
      case TypeKind::MemoryFormatType:
        return code(Tag::MemoryFormat, c10::MemoryFormat::NumOptions);
      default:
        return false;
    }
  }

  bool make_list(std::span<const Value> values, const c10::TypePtr& type, IValue& made) const {
    // torch's kernels expect whatever is stored as integers to come in a list of those.
    const bool has_symbols =
        std::ranges::any_of(values, [](const Value& it) { return it.tag == Tag::Formula; });
    const bool has_integers = (type->kind() == TypeKind::SymIntType && !has_symbols) ||
                              type->kind() == TypeKind::ScalarTypeType ||
                              type->kind() == TypeKind::LayoutType ||
                              type->kind() == TypeKind::MemoryFormatType;
    c10::impl::GenericList list(has_integers ? c10::IntType::get() : type);
    list.reserve(values.size());
    for (const Value& value : values) {
      IValue item;
      if (!make(value, *type, item)) {
        return false;
      }
      list.push_back(std::move(item));
    }
    made = std::move(list);
    return true;
  }

  c10::SymInt integer(const Value& value) const {
    std::vector<c10::SymInt> stack;
    for (const Value& step : value.tag == Tag::Int ? std::span(&value, 1) : value.items()) {
      if (step.tag == Tag::Operation) {
        const c10::SymInt right = std::move(stack.back());
        stack.pop_back();
        stack.back() = apply(step.first, stack.back(), right);
      } else if (step.tag == Tag::Unknown) {
        stack.push_back(symbols->unknown_size(step.first));
      } else {
        TORCH_CHECK(step.tag == Tag::Int || step.tag == Tag::Symbol, "this formula is not known");
        TORCH_CHECK(step.tag == Tag::Int || step.first < std::ssize(symbols->given),
                    "this symbol is from another call");
        stack.push_back(step.tag == Tag::Int ? c10::SymInt(step.first)
                                             : symbols->given[step.first]);
      }
    }
    return stack.back();
  }

 private:
  at::Tensor tensor(std::span<const Value> spec) const {
    std::vector<c10::SymInt> sizes;
    for (const Value& size : spec.subspan(1)) {
      sizes.push_back(integer(size));
    }
    return at::empty_symint(sizes, at::TensorOptions(at::kMeta).dtype(scalar_type(spec[0].first)));
  }

  static c10::SymInt apply(int64_t operation, const c10::SymInt& a, const c10::SymInt& b) {
    switch (operation) {
      case 0:
        return a + b;
      case 1:
        return a - b;
      case 2:
        return a * b;
      case 3:
      case 4:
        TORCH_CHECK(b.maybe_as_int().value_or(1) > 0,
                    "a symbolic size can only be divided by a positive number");
        return operation == 3 ? a / b : a % b;
      case 5:
        return a.min(b);
      case 6:
        return a.max(b);
      default:
        TORCH_CHECK(false, "this formula is not known");
    }
  }
};

// Calls `f` with each tensor in an argument or a result.
template <typename F>
void each_tensor(const IValue& value, F&& f) {
  for (const IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
    if (item.isTensor() && item.toTensor().defined()) {
      f(item.toTensor());
    }
  }
}

// The same value, with what `f` makes of each of those.
template <typename F>
IValue map_tensors(const IValue& value, F&& f) {
  if (!value.isList()) {
    return value.isTensor() && value.toTensor().defined() ? IValue(f(value.toTensor())) : value;
  }
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) {
    list.push_back(map_tensors(item, f));
  }
  return list;
}

inline bool is_mutated(const c10::Argument& argument) {
  const c10::AliasInfo* alias = argument.alias_info();
  return alias && (alias->isWrite() ||
                   std::ranges::any_of(alias->containedTypes(), &c10::AliasInfo::isWrite));
}

// How any copy of this crate knows an operator of ours.
inline constexpr const char* kRegisteredByUs = "registered by rtorchptr";

}  // namespace rtorchptr::ops
