// The peers of `operators.rs`, as torch's tutorial for C++ operators writes them.

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Zero : torch::autograd::Function<Zero> {
  static at::Tensor forward(AutogradContext*, const at::Tensor&) { return at::zeros({1}); }
  static variable_list backward(AutogradContext*, variable_list) { return {at::zeros({1})}; }
};

extern "C" void peer_register() {
  auto& library = *new torch::Library(torch::Library::DEF, "cpp", std::nullopt, __FILE__, __LINE__);
  library.def("nothing(Tensor x) -> ()");
  library.impl("nothing", c10::kCPU, [](const at::Tensor&) {});
  library.def("zero(Tensor x) -> Tensor");
  library.impl("zero", c10::kAutograd, [](const at::Tensor& x) { return Zero::apply(x); });
}
