// The files in this folder replace those of torch's that need CUDA's toolkit. They have just enough
// for `c10/cuda/CUDACachingAllocator.h` to declare its allocator.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>

#define C10_CUDA_API
#define C10_CUDA_CHECK(call) static_cast<void>(0)

using cudaStream_t = struct CUstream_st*;
enum cudaError_t : unsigned {};

namespace c10::cuda {
struct CUDAStream {
  explicit CUDAStream(Stream stream) : stream(stream) {}
  Stream stream;
};
}  // namespace c10::cuda
