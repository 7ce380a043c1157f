// Streams, events and graph capture.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <set>

#include "process.h"

namespace sim {

// Returns false, and does nothing, if it cannot run yet.
using Work = std::function<bool()>;
// How much of each stream's captured work comes before some point of a capture.
using Seen = std::map<CUstream, size_t>;

// A stream, and how much work had been queued on it.
struct Mark {
  CUstream stream = nullptr;
  size_t count = 0;
};

}  // namespace sim

// These are the types that CUDA's handles point to.

// The order in which its work was captured is one in which it may run.
struct CUgraph_st {
  std::vector<sim::Work> work;
  unsigned long long id;
  CUstream origin;
  pthread_t thread;
  cudaStreamCaptureMode mode;
  bool invalid = false;
};

struct CUstream_st {
  int device;
  // Whether it synchronises with the legacy stream.
  bool blocking;
  std::deque<sim::Work> queue = {};
  size_t done = 0;
  CUgraph capture = nullptr;
  sim::Seen seen = {};
};

struct CUevent_st {
  int device;
  sim::Mark mark = {};
  CUgraph capture = nullptr;
  sim::Seen seen = {};
};

namespace sim {

struct Streams {
  CUstream_st legacy[kDevices] = {{0, false}, {1, false}};
  std::set<CUstream> busy, capturing;
  unsigned long long captures = 0;
};

inline void advance() {
  std::set<CUstream>& busy = the<Streams>().busy;
  for (bool moved = true; moved;) {
    moved = false;
    for (CUstream stream : busy) {
      for (; !stream->queue.empty() && stream->queue.front()(); moved = true) {
        stream->queue.pop_front();
        stream->done++;
      }
    }
    std::erase_if(busy, [](CUstream stream) { return stream->queue.empty(); });
  }
}

inline Mark end_of(CUstream stream) {
  return {stream, stream->done + stream->queue.size()};
}

inline bool has_passed(Mark mark) {
  return !mark.stream || mark.stream->done >= mark.count;
}

inline void wait_for(Mark mark) {
  for (advance(); !has_passed(mark); advance()) {
    the<Process>().mutex.unlock();
    usleep(50);
    the<Process>().mutex.lock();
  }
  require(the<Process>().fatal == cudaSuccess, the<Process>().fatal);
}

inline CUstream new_stream(unsigned flags) {
  return new CUstream_st{current_device(), !(flags & CU_STREAM_NON_BLOCKING)};
}

// "Stream synchronization behavior": the special handles stand for streams of the current context.
// The per-thread stream is the calling thread's own, and is a blocking one.
inline CUstream resolve(CUstream handle) {
  if (handle == CU_STREAM_PER_THREAD) {
    static thread_local CUstream own[kDevices];
    CUstream& stream = own[current_device()];
    return stream ? stream : stream = new_stream(CU_STREAM_DEFAULT);
  }
  return !handle || handle == CU_STREAM_LEGACY ? &the<Streams>().legacy[current_device()] : handle;
}

inline bool is_legacy(CUstream stream) {
  return stream == &the<Streams>().legacy[stream->device];
}

inline bool is_tied_to(CUstream stream, CUstream other) {
  return is_legacy(stream) && other->blocking && other->device == stream->device;
}

// Fails with `status` if a stream that `conflicts` is capturing, and invalidates that capture.
inline void forbid_during_capture(std::function<bool(CUstream)> conflicts,
                                  cudaError_t status = cudaErrorStreamCaptureUnsupported) {
  bool allowed = true;
  for (CUstream stream : the<Streams>().capturing) {
    if (conflicts(stream)) stream->capture->invalid = true, allowed = false;
  }
  require(allowed, status);
}

// `cudaThreadExchangeStreamCaptureMode`. It names only `cudaMalloc` as "potentially unsafe". We add
// every call that allocates, frees, pins, queries or waits.
inline void potentially_unsafe() {
  forbid_during_capture([](CUstream stream) {
    const CUgraph_st& capture = *stream->capture;
    return capture.thread == pthread_self() ? self.capture_mode != cudaStreamCaptureModeRelaxed &&
                                                  capture.mode != cudaStreamCaptureModeRelaxed
                                            : self.capture_mode == cudaStreamCaptureModeGlobal &&
                                                  capture.mode == cudaStreamCaptureModeGlobal;
  });
}

inline void wait_for_all(int device) {
  std::vector<Mark> ends;
  for (CUstream stream : the<Streams>().busy) {
    if (stream->device == device) ends.push_back(end_of(stream));
  }
  std::ranges::for_each(ends, wait_for);
}

// `cuCtxSynchronize` cannot be called during a capture in that context, whatever the mode.
inline void synchronize_device(int device) {
  forbid_during_capture([&](CUstream stream) { return stream->device == device; });
  wait_for_all(device);
}

// "Stream synchronization behavior": the legacy stream and the blocking ones wait for each other.
// `cudaStreamIsCapturing`: so the legacy stream is unusable while one of those is captured.
inline void enqueue(CUstream handle, Work work) {
  CUstream stream = resolve(handle);
  if (stream->capture) {
    require(!stream->capture->invalid, cudaErrorStreamCaptureInvalidated);
    stream->capture->work.push_back(work);
    stream->seen[stream]++;
    return;
  }
  forbid_during_capture([&](CUstream other) { return is_tied_to(stream, other); },
                        cudaErrorStreamCaptureImplicit);
  std::vector<Mark> first;
  for (CUstream other : the<Streams>().busy) {
    if (is_tied_to(stream, other) || is_tied_to(other, stream)) first.push_back(end_of(other));
  }
  stream->queue.push_back([=] { return std::ranges::all_of(first, has_passed) && work(); });
  the<Streams>().busy.insert(stream);
}

// `cudaEventRecord`: the two must be of one context.
inline void record(CUevent event, CUstream handle) {
  CUstream stream = resolve(handle);
  require(event->device == stream->device, cudaErrorInvalidResourceHandle);
  if (!stream->capture) enqueue(stream, [] { return true; });
  *event = {event->device, end_of(stream), stream->capture, stream->seen};
}

// "Cross-stream Dependencies and Events" in the programming guide: waiting for a captured event
// joins the capture, and no dependency may cross its boundary.
inline void wait_for_event(CUstream handle, CUevent event) {
  CUstream stream = resolve(handle);
  if (!event->mark.stream) return;
  if (stream->capture != event->capture) {
    forbid_during_capture(
        [&](CUstream other) { return other == stream; },
        event->capture ? cudaErrorStreamCaptureMerge : cudaErrorStreamCaptureIsolation);
    require(event->capture->origin->capture == event->capture && !is_legacy(stream),
            cudaErrorStreamCaptureIsolation);
    stream->capture = event->capture;
    the<Streams>().capturing.insert(stream);
  }
  if (!stream->capture) return enqueue(stream, [mark = event->mark] { return has_passed(mark); });
  for (auto [other, count] : event->seen)
    stream->seen[other] = std::max(stream->seen[other], count);
}

// The end of the work that a query or a wait is about. "Prohibited and Unhandled Operations" in the
// programming guide: neither may be about captured work.
inline Mark asked_of(CUevent event) {
  forbid_during_capture([&](CUstream stream) { return stream->capture == event->capture; },
                        cudaErrorCapturedEvent);
  require(!event->capture, cudaErrorCapturedEvent);
  potentially_unsafe();
  return event->mark;
}

inline Mark asked_of(CUstream handle) {
  CUstream stream = resolve(handle);
  forbid_during_capture([&](CUstream other) { return other == stream; });
  potentially_unsafe();
  enqueue(stream, [] { return true; });
  advance();
  return end_of(stream);
}

// `cudaStreamIsCapturing`: asking the legacy stream does not invalidate the capture that it is tied
// to.
inline cudaStreamCaptureStatus capture_status(CUstream handle) {
  CUstream stream = resolve(handle);
  for (CUstream other : the<Streams>().capturing) {
    require(!is_tied_to(stream, other), cudaErrorStreamCaptureImplicit);
  }
  return !stream->capture           ? cudaStreamCaptureStatusNone
         : stream->capture->invalid ? cudaStreamCaptureStatusInvalidated
                                    : cudaStreamCaptureStatusActive;
}

// `cudaStreamBeginCapture`.
inline void begin_capture(CUstream handle, cudaStreamCaptureMode mode) {
  CUstream stream = resolve(handle);
  require(!is_legacy(stream), cudaErrorStreamCaptureUnsupported);
  require(!stream->capture, cudaErrorIllegalState);
  stream->capture = new CUgraph_st{{}, ++the<Streams>().captures, stream, pthread_self(), mode};
  the<Streams>().capturing.insert(stream);
}

// `cudaStreamEndCapture`.
inline CUgraph end_capture(CUstream handle) {
  CUstream origin = resolve(handle);
  CUgraph graph = origin->capture;
  require(graph, cudaErrorIllegalState);
  require(graph->origin == origin, cudaErrorStreamCaptureUnmatched);
  require(graph->mode == cudaStreamCaptureModeRelaxed || graph->thread == pthread_self(),
          cudaErrorStreamCaptureWrongThread);
  bool joined = true;
  std::erase_if(the<Streams>().capturing, [&, seen = origin->seen](CUstream stream) mutable {
    if (stream->capture != graph) return false;
    joined &= seen[stream] == stream->seen[stream];
    stream->capture = nullptr;
    stream->seen.clear();
    return true;
  });
  require(!graph->invalid, cudaErrorStreamCaptureInvalidated);
  require(joined, cudaErrorStreamCaptureUnjoined);
  return graph;
}

}  // namespace sim
