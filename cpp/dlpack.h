#pragma once

#include <ATen/dlpack.h>

#include <vector>

#include "rtorchptr/cpp/data_ptr.h"
#include "rtorchptr/cpp/tensor.h"

// From `ATen/DLConvertor.h`, which would bring in every operator.
namespace at {
class Tensor;
TORCH_API ScalarType toScalarType(const DLDataType&);
TORCH_API DLDataType getDLDataType(const Tensor&);
}  // namespace at

namespace rtorchptr {

struct DlpackTensor {
  RawDataPtr bytes;
  const int64_t* shape;
  const int64_t* strides;
  int32_t device[2];
  int32_t ndim;
  int8_t dtype;
  bool read_only;
  bool copied;
};
static_assert(sizeof(DlpackTensor) == 64);

inline c10::Device dlpack_device(int32_t kind, int32_t index) {
  if (kind == kDLCPU || kind == kDLCUDAHost || kind == kDLROCMHost) {
    return c10::kCPU;
  }
  TORCH_CHECK(kind == kDLCUDA || kind == kDLCUDAManaged || kind == kDLExtDev,
              "it is not in host memory, nor on CUDA, but on device type ", kind);
  TORCH_CHECK(0 <= index && index <= INT8_MAX, "there is no device with index ", index);
  return {kind == kDLExtDev ? c10::kPrivateUse1 : c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

template <typename Managed>
RawDataPtr releasing(Managed* managed) {
  const auto release = [](void* context) {
    if (auto* self = static_cast<Managed*>(context); self->deleter) {
      self->deleter(self);
    }
  };
  return {nullptr, managed, release, c10::kCPU};
}

template <typename Managed>
DlpackTensor describe(Managed* managed, uint64_t flags) {
  const DLTensor& tensor = managed->dl_tensor;
  RawDataPtr bytes = releasing(managed);
  bytes.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  return {bytes,
          tensor.shape,
          tensor.strides,
          {tensor.device.device_type, tensor.device.device_id},
          tensor.ndim,
          static_cast<int8_t>(at::toScalarType(tensor.dtype)),
          (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0,
          (flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0};
}

inline DlpackTensor dlpack_describe(Void* capsule, bool versioned) {
  if (!versioned) {
    return describe(static_cast<DLManagedTensor*>(capsule), 0);
  }
  auto* managed = static_cast<DLManagedTensorVersioned*>(capsule);
  TORCH_CHECK(managed->version.major == DLPACK_MAJOR_VERSION, "it is of DLPack version ",
              managed->version.major, ", and only version ", DLPACK_MAJOR_VERSION, " is known");
  return describe(managed, managed->flags);
}

inline RawDataPtr dlpack_releasing(Void* managed) noexcept {
  return releasing(static_cast<DLManagedTensorVersioned*>(managed));
}

inline Void* dlpack_export(const TensorImpl& like, RawDataPtr bytes,
                           rust::Slice<const size_t> shape, rust::Slice<const size_t> strides,
                           bool read_only) {
  struct Export {
    c10::DataPtr bytes;
    std::vector<int64_t> shape, strides;
    DLManagedTensorVersioned managed{};
  };
  std::unique_ptr<Export> owner(
      new Export{take(bytes), signed_array(shape).vec(), signed_array(strides).vec()});
  const at::TensorBase tensor = share(like);
  const c10::Device device = bytes.device;
  const auto kind = device.is_cpu() ? kDLCPU : device.is_cuda() ? kDLCUDA : kDLExtDev;
  owner->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = owner.get(),
      .deleter = [](auto* self) { delete static_cast<Export*>(self->manager_ctx); },
      .flags = read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {.data = std::ranges::count(shape, 0) ? nullptr : bytes.data,
                    .device = {kind, std::max<int32_t>(device.index(), 0)},
                    .ndim = static_cast<int32_t>(shape.size()),
                    // An `at::Tensor` is its base class and nothing more.
                    .dtype = at::getDLDataType(reinterpret_cast<const at::Tensor&>(tensor)),
                    .shape = owner->shape.data(),
                    .strides = owner->strides.data(),
                    .byte_offset = 0}};
  return &owner.release()->managed;
}

}  // namespace rtorchptr
