// Checks that some of ATen's operators leave to their callers, which a safe call makes for them.
//
// These are the operators that `tests/python/test_calls_fuzz.py` can crash or hang, and that
// ordinary model code needs. The rest of those are not in `src/ops/allowed.txt`.
#pragma once

#include <ATen/ScalarOps.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/result_type.h>

#include "rtorchptr/cpp/op_values.h"

namespace rtorchptr::ops {

// The arguments of one call, by their names. One that this overload lacks is `None`.
struct Call {
  const c10::FunctionSchema& schema;
  c10::ArrayRef<IValue> arguments;

  const IValue& operator[](std::string_view name) const {
    static const IValue kNone;
    const std::optional<int> place = schema.argumentIndexWithName(name);
    return place ? arguments[*place] : kNone;
  }
};

// Throws for arguments that would crash the operator, or hang it.
using Check = void (*)(const Call&);

namespace check {

template <int kBits>
void integers_are_below(const Call& call) {
  for (const IValue& argument : call.arguments) {
    for (const IValue& item : argument.isList() ? argument.toListRef() : c10::ArrayRef(argument)) {
      TORCH_CHECK_VALUE(
          !item.isInt() || (item.toInt() >> kBits) == 0 || (item.toInt() >> kBits) == -1,
          call.schema.name(), " takes integers below 2^", kBits, ", not ", item);
    }
  }
}

// torch 2.11 makes the step an integer, and divides by it.
inline void arange(const Call& call) {
  const IValue &step = call["step"], &dtype = call["dtype"], &out = call["out"];
  const bool gives_longs = out.isTensor() ? out.toTensor().scalar_type() == at::kLong
                                          : !dtype.isNone() && dtype.toScalarType() == at::kLong;
  TORCH_CHECK_VALUE(!gives_longs || !step.isDouble() || std::abs(step.toDouble()) >= 1,
                    "an arange of integers cannot have a step of ", step);
}

inline void attention(const Call& call) {
  TORCH_CHECK_VALUE(call["key"].toTensor().size(-2) == call["value"].toTensor().size(-2),
                    "scaled_dot_product_attention takes a value for each key");
}

// The processor traps on the least integer over -1, and torch avoids that in every mode but this.
inline void divide(const Call& call) {
  const IValue &mode = call["rounding_mode"], &other = call["other"];
  if (!mode.isString() || mode.toStringView() != "trunc" || !call["self"].toTensor().is_cpu()) {
    return;
  }
  const at::Tensor& dividend = call["self"].toTensor();
  const at::Tensor divisor =
      other.isTensor() ? other.toTensor() : at::native::wrapped_scalar_tensor(other.toScalar());
  const at::ScalarType dtype = at::result_type(dividend, divisor);
  if (divisor.is_cpu() && (dtype == at::kLong || dtype == at::kInt)) {
    const int64_t least = dtype == at::kLong ? INT64_MIN : INT32_MIN;
    const at::Tensor traps = dividend.to(dtype).eq(least).logical_and(divisor.to(dtype).eq(-1));
    TORCH_CHECK_VALUE(!traps.any().item<bool>(), least, " divided by -1 does not fit in ", dtype);
  }
}

inline void pad3d(const Call& call) {
  TORCH_CHECK_VALUE(call["padding"].toListRef().size() == 6, call.schema.name(),
                    " takes six sizes of padding");
}

// Their sum must not overflow.
inline void repeats(const Call& call) {
  if (const IValue& counts = call["repeats"]; counts.isTensor() && counts.toTensor().is_cpu()) {
    const double total = counts.toTensor().to(at::kDouble).abs().sum().item<double>();
    TORCH_CHECK_VALUE(total < 0x1p40, "repeat_interleave cannot make ", total, " copies");
  }
}

inline void embedding_bag(const Call& call) {
  const at::Tensor &indices = call["indices"].toTensor(), &offsets = call["offsets"].toTensor();
  TORCH_CHECK_VALUE(
      call["weight"].toTensor().dim() == 2 && indices.dim() == 1 && offsets.dim() == 1,
      "embedding_bag takes a matrix of weights, and indices and offsets of one dimension");
  TORCH_CHECK_VALUE(
      0 <= call["mode"].toInt() && call["mode"].toInt() <= 2,
      "the mode of embedding_bag is 0 for the sum, 1 for the mean or 2 for the largest");
  // On a device, reading them would wait for it.
  if (offsets.is_cpu() && offsets.numel() > 0) {
    const at::Tensor all = offsets.to(at::kLong).contiguous();
    const std::span starts(all.const_data_ptr<int64_t>(), all.numel());
    TORCH_CHECK_VALUE(
        starts.front() == 0 && starts.back() <= indices.numel() && std::ranges::is_sorted(starts),
        "the offsets of embedding_bag must rise from 0 to at most the number of indices");
    TORCH_CHECK_VALUE(
        !call["include_last_offset"].toBool() || starts.back() == indices.numel(),
        "with include_last_offset, the last offset of embedding_bag is the number of indices");
  } else if (offsets.is_cpu()) {
    TORCH_CHECK_VALUE(indices.numel() == 0, "embedding_bag has indices, and no offsets");
  }
}

// What `torch.nn.RNNBase` sees to.
template <int64_t kGates>
void recurrent(const Call& call) {
  const at::Tensor& input = call["input"].toTensor();
  const std::vector<at::Tensor> states =
      call["hx"].isList() ? call["hx"].toTensorVector() : std::vector{call["hx"].toTensor()};
  const std::vector<at::Tensor> weights = call["params"].toTensorVector();
  const auto expect = [&](bool holds) {
    TORCH_CHECK_VALUE(
        holds, "the input, the state and the weights of ", call.schema.name(),
        " do not have the shapes and the dtype that its torch.nn module would give them");
  };
  const auto has_shape = [&](const at::Tensor& tensor, c10::IntArrayRef shape) {
    expect(tensor.sizes() == shape && tensor.dtype() == input.dtype());
  };
  expect(input.dim() == 3 && states.size() == (kGates == 4 ? 2 : 1) && states.front().dim() == 3 &&
         states.back().dim() == 3);
  const int64_t layers = call["num_layers"].toInt(),
                directions = 1 + call["bidirectional"].toBool();
  const int64_t batch = input.size(call["batch_first"].toBool() ? 0 : 1);
  // They differ for an LSTM with a projection.
  const int64_t output = states.front().size(2), hidden = states.back().size(2);
  expect(0 < layers && layers <= std::ssize(weights) && output > 0 && hidden > 0);
  has_shape(states.front(), {layers * directions, batch, output});
  has_shape(states.back(), {layers * directions, batch, hidden});
  const int64_t biases = 2 * call["has_biases"].toBool(), each = 2 + biases + (output != hidden);
  expect(std::ssize(weights) == layers * directions * each);
  for (int64_t cell = 0; cell < layers * directions; ++cell) {
    const at::Tensor* own = &weights[cell * each];
    has_shape(own[0], {kGates * hidden, cell < directions ? input.size(2) : directions * output});
    has_shape(own[1], {kGates * hidden, output});
    for (int64_t place = 2; place < each; ++place) {
      place < 2 + biases ? has_shape(own[place], {kGates * hidden})
                         : has_shape(own[place], {output, hidden});
    }
  }
}

}  // namespace check

// Null for most.
inline Check check_for(std::string_view name) {
  static const std::unordered_map<std::string_view, Check> kByName = {
      {"aten::arange", check::arange},
      {"aten::div", check::divide},
      {"aten::div_", check::divide},
      {"aten::divide", check::divide},
      {"aten::divide_", check::divide},
      {"aten::embedding_bag", check::embedding_bag},
      {"aten::reflection_pad3d", check::pad3d},
      {"aten::repeat_interleave", check::repeats},
      {"aten::scaled_dot_product_attention", check::attention},
      {"aten::gru", check::recurrent<3>},
      {"aten::lstm", check::recurrent<4>},
      {"aten::rnn_relu", check::recurrent<1>},
      {"aten::rnn_tanh", check::recurrent<1>},
      {"aten::linalg_matrix_power", check::integers_are_below<62>},
      {"aten::matrix_power", check::integers_are_below<62>},
      {"aten::random", check::integers_are_below<62>},
      {"aten::random_", check::integers_are_below<62>}};
  if (name.starts_with("aten::") && name.find("_pool") != name.npos) {
    return check::integers_are_below<24>;
  }
  const auto found = kByName.find(name);
  return found == kByName.end() ? nullptr : found->second;
}

}  // namespace rtorchptr::ops
