// Operators that write only some elements of `self`, and which those are.
//
// Each such write has a reading twin, as `scatter_` has `gather`. Given the offset of each element
// in place of its value, the twin gives the offsets that would be written. That takes time and
// memory for those alone, however large `self` is.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/index.h>

#include "rtorchptr/cpp/guarded.h"

namespace rtorchptr::hooks {

using Arguments = c10::ArrayRef<c10::IValue>;

// Takes the elements of `source` that a call with these arguments writes in a tensor of its shape.
using Select = at::Tensor (*)(const at::Tensor& source, Arguments arguments);

namespace select {

inline at::Tensor by_indices(const at::Tensor& source, Arguments arguments) {
  return at::index(source, arguments[1].toOptionalTensorList());
}

// `index_select` would refuse the negative indices that `index_fill_` takes.
inline at::Tensor along_dim(const at::Tensor& source, Arguments arguments) {
  return at::index(source.transpose(0, arguments[1].toInt()), {arguments[2].toTensor()});
}

inline at::Tensor by_gather(const at::Tensor& source, Arguments arguments) {
  return source.gather(arguments[1].toInt(), arguments[2].toTensor());
}

inline at::Tensor by_mask(const at::Tensor& source, Arguments arguments) {
  return source.masked_select(arguments[1].toTensor());
}

inline at::Tensor by_flat_index(const at::Tensor& source, Arguments arguments) {
  return source.take(arguments[1].toTensor());
}

// As an optimiser adds the sparse gradient of an embedding.
inline at::Tensor by_sparse_operand(const at::Tensor& source, Arguments arguments) {
  c10::List<std::optional<at::Tensor>> indices;
  for (const at::Tensor& along_dim : arguments[1].toTensor()._indices().unbind()) {
    indices.push_back(along_dim);
  }
  return at::index(source, indices);
}

}  // namespace select

// Null if the call writes every element of `self`.
inline Select selection_of(std::string_view name, Arguments arguments) {
  static const std::unordered_map<std::string_view, Select> kByName = {
      {"aten::_index_put_impl", select::by_indices}, {"aten::index_put", select::by_indices},
      {"aten::index_add", select::along_dim},        {"aten::index_copy", select::along_dim},
      {"aten::index_fill", select::along_dim},       {"aten::index_reduce", select::along_dim},
      {"aten::scatter", select::by_gather},          {"aten::scatter_add", select::by_gather},
      {"aten::scatter_reduce", select::by_gather},   {"aten::masked_fill", select::by_mask},
      {"aten::masked_scatter", select::by_mask},     {"aten::put", select::by_flat_index}};
  name.remove_suffix(name.ends_with('_'));
  if (name == "aten::add" || name == "aten::sub") {
    const bool is_sparse = arguments[1].isTensor() && arguments[1].toTensor().is_sparse() &&
                           arguments[1].toTensor().sparse_dim() > 0;
    return is_sparse ? select::by_sparse_operand : nullptr;
  }
  // A mean ends by dividing every element.
  const bool is_mean = std::ranges::any_of(
      arguments, [](const c10::IValue& it) { return it.isString() && it.toStringRef() == "mean"; });
  const auto found = kByName.find(name);
  return found == kByName.end() || is_mean ? nullptr : found->second;
}

// Whether a guard has one of the elements of `self` that are selected. `self` has a dimension.
inline bool selects_guarded(const at::Tensor& self, Select select, Arguments arguments) {
  at::Tensor offsets;
  for (const int64_t dim : c10::irange(self.dim())) {
    c10::DimVector strides(self.dim(), 0);
    strides[dim] = 1;
    const at::Tensor steps = at::arange(self.size(dim), at::kLong) * self.stride(dim);
    const at::Tensor selected = select(steps.as_strided(self.sizes(), strides), arguments);
    offsets = offsets.defined() ? offsets + selected : selected;
  }
  offsets = offsets.contiguous();
  const size_t first = first_address(self), width = self.itemsize();
  const int64_t* const end = offsets.const_data_ptr<int64_t>() + offsets.numel();
  for (const int64_t* run = offsets.const_data_ptr<int64_t>(); run != end;) {
    const int64_t* next = run + 1;
    while (next != end && *next == next[-1] + 1) {
      ++next;
    }
    if (borrow_table->has_guard(first + *run * width, first + (next[-1] + 1) * width)) {
      return true;
    }
    run = next;
  }
  return false;
}

}  // namespace rtorchptr::hooks
