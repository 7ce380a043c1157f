#pragma once

#include <ATen/dlpack.h>
#include <c10/core/ScalarType.h>

#include "rtorchptr/cpp/data_ptr.h"

// From `ATen/DLConvertor.h`, which would bring in every operator.
namespace at {
TORCH_API ScalarType toScalarType(const DLDataType&);
}

namespace rtorchptr {

struct DlpackTensor {
  RawDataPtr bytes;
  const int64_t* shape;
  const int64_t* strides;
  int32_t ndim;
  int8_t dtype;
  bool on_host;
  bool read_only;
  bool copied;
};
static_assert(sizeof(DlpackTensor) == 56);

template <typename Managed>
DlpackTensor describe(Managed* managed, uint64_t flags) {
  const DLTensor& tensor = managed->dl_tensor;
  const auto release = [](void* context) {
    if (auto* self = static_cast<Managed*>(context); self->deleter) {
      self->deleter(self);
    }
  };
  const auto device = tensor.device.device_type;
  return {{static_cast<char*>(tensor.data) + tensor.byte_offset, managed, release, c10::kCPU},
          tensor.shape,
          tensor.strides,
          tensor.ndim,
          static_cast<int8_t>(at::toScalarType(tensor.dtype)),
          device == kDLCPU || device == kDLCUDAHost || device == kDLROCMHost,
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

}  // namespace rtorchptr
