#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <mutex>

#include "rtorchptr/cpp/bridge.h"

namespace rtorchptr {

using c10::GeneratorImpl;

// Rust reads the pointer out of a Python generator.
static_assert(sizeof(at::Generator) == sizeof(GeneratorImpl*));

inline GeneratorImpl* generator_new(uint64_t seed) noexcept {
  return new at::CPUGeneratorImpl(seed);
}

inline GeneratorImpl* generator_default() noexcept {
  return at::detail::getDefaultCPUGenerator().unsafeGetGeneratorImpl();
}

inline void generator_delete(GeneratorImpl* generator) noexcept {
  delete generator;
}

inline Void* generator_pyobject(const GeneratorImpl& generator) noexcept {
  return generator.pyobj();
}

inline c10::Device generator_device(const GeneratorImpl& generator) noexcept {
  return generator.device();
}

inline std::unique_ptr<std::string> generator_state(const GeneratorImpl& generator) {
  const std::lock_guard lock(cell(generator).mutex_);
  const auto state = generator.get_state();
  return std::make_unique<std::string>(static_cast<const char*>(state->data()), state->numel());
}

inline void generator_set_state(const GeneratorImpl& generator, rust::Slice<const uint8_t> bytes) {
  const at::TensorBase state =
      at::detail::empty_cpu({static_cast<int64_t>(bytes.size())}, c10::kByte);
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(state.mutable_data_ptr()));
  const std::lock_guard lock(cell(generator).mutex_);
  cell(generator).set_state(*state.unsafeGetTensorImpl());
}

inline uint64_t generator_next(const GeneratorImpl& generator) {
  auto* cpu = dynamic_cast<at::CPUGeneratorImpl*>(&cell(generator));
  TORCH_CHECK(cpu, "only a CPU generator gives numbers one by one");
  const std::lock_guard lock(cpu->mutex_);
  return cpu->random64();
}

}  // namespace rtorchptr
