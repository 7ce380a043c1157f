// A simulation of two GPUs, on which torch's own CUDA build runs. Preload it as `libcuda.so.1`.
//
// It has no threads. Work runs inside whichever call comes next, unless its stream is waiting for
// something, and `cuStreamWaitValue32` is how a test makes one wait. Each rule names the page of
// NVIDIA's documentation, or the function in its headers, that it is from. Where those say that a
// call may wait or may be forbidden, it does wait or is forbidden.
//
// This file has what a process and a thread have: errors and contexts.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>

#include <mutex>
#include <vector>

namespace sim {

inline constexpr int kDevices = 2;

// Ends a call with `status`. The driver and the runtime number alike all those that we give.
inline void require(bool condition, cudaError_t status) {
  if (!condition) throw status;
}

struct Process {
  // Held throughout each call, except while it waits.
  std::mutex mutex;
  bool has_context[kDevices] = {};
  bool started = false;
  // CUDA cannot be used in a child that was forked after it had started.
  bool inherited = false;
  int calls_in_child = 0;
  // `cudaErrorIllegalAddress`: "any further CUDA work will return the same error".
  cudaError_t fatal = cudaSuccess;
};

// Calls still come while the process exits, so no state is ever destroyed.
template <typename T>
T& the() {
  static T* const only = new T;
  return *only;
}

struct Thread {
  // The devices of the contexts on its stack.
  int contexts[16], depth;
  cudaError_t last_error;
  cudaStreamCaptureMode capture_mode;
};

inline thread_local Thread self;

inline int checked_device(int device) {
  require(0 <= device && device < kDevices, cudaErrorInvalidDevice);
  return device;
}

inline int current_device() {
  require(self.depth > 0, cudaErrorDeviceUninitialized);
  return self.contexts[self.depth - 1];
}

// `cudaSetDevice` makes the primary context at once, and binds it to the thread.
inline void bind(int device) {
  the<Process>().has_context[checked_device(device)] = true;
  self.depth += self.depth == 0;
  self.contexts[self.depth - 1] = device;
}

// What a call does about the thread's context.
enum class Context {
  kIgnores,
  // As the driver's calls do.
  kRequires,
  // "Interactions with the CUDA Driver API": on a thread with none, the runtime makes device 0's.
  kMakes,
};

// Runs all the work that is ready. It is in `streams.h`.
inline void advance();

template <typename Body>
cudaError_t call(Context context, Body body) try {
  Process& process = the<Process>();
  process.calls_in_child += process.inherited;
  require(!process.inherited, cudaErrorInitializationError);
  const std::lock_guard lock(process.mutex);
  if (!process.started) {
    process.started = true;
    pthread_atfork(nullptr, nullptr, [] { the<Process>().inherited = true; });
  }
  if (context == Context::kMakes && self.depth == 0) bind(0);
  advance();
  if (context != Context::kIgnores) {
    current_device();
    require(process.fatal == cudaSuccess, process.fatal);
  }
  body();
  advance();
  return cudaSuccess;
} catch (cudaError_t status) {
  return status;
}

template <typename Body>
cudaError_t runtime(Body body, Context context = Context::kMakes) {
  const cudaError_t status = call(context, body);
  if (status != cudaSuccess && status != cudaErrorNotReady) self.last_error = status;
  return status;
}

template <typename Body>
CUresult driver(Body body, Context context = Context::kRequires) {
  return static_cast<CUresult>(call(context, body));
}

}  // namespace sim
