// Device and pinned memory, and the work that touches it.
#pragma once

#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstdio>
#include <cstring>
#include <memory>

#include "streams.h"

namespace sim {

// Of each device: 8 GiB, or as many bytes as `SIMULATED_GPU_BYTES` says.
inline size_t capacity() {
  const char* given = std::getenv("SIMULATED_GPU_BYTES");
  return given ? std::strtoull(given, nullptr, 10) : size_t{8} << 30;
}

struct Block {
  // On a device this cannot be touched, so the host crashes on it as it would on a GPU's.
  char* address;
  // Where the bytes really are.
  char* bytes;
  size_t size;
  int device;
  bool is_registered = false;
  int kernel_pin = -1;
  bool is_stream_ordered = false;
  bool freed = false;

  bool is_on_device() const { return address != bytes; }
};

using Blocks = std::map<const char*, std::shared_ptr<Block>>;

inline std::shared_ptr<Block> find(const void* pointer) {
  const auto* address = static_cast<const char*>(pointer);
  const auto after = the<Blocks>().upper_bound(address);
  const auto block = after == the<Blocks>().begin() ? nullptr : std::prev(after)->second;
  return block && address < block->address + block->size ? block : nullptr;
}

inline char* map_pages(size_t size, int protection, int sharing) {
  void* pages = mmap(nullptr, size, protection, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, cudaErrorMemoryAllocation);
  return static_cast<char*>(pages);
}

inline void* add(Block block) {
  return the<Blocks>()
      .emplace(block.address, std::make_shared<Block>(block))
      .first->second->address;
}

inline size_t available_on(int device) {
  size_t left = capacity();
  for (const auto& [_, block] : the<Blocks>()) {
    left -= block->is_on_device() && block->device == device ? std::min(left, block->size) : 0;
  }
  return left;
}

inline void* allocate_on(int device, size_t size) {
  require(size <= available_on(device), cudaErrorMemoryAllocation);
  if (size == 0) return nullptr;
  return add({map_pages(size, PROT_NONE, MAP_PRIVATE),
              map_pages(size, PROT_READ | PROT_WRITE, MAP_PRIVATE), size, device});
}

inline void* allocate_in_order(CUstream stream, size_t size) {
  void* address = allocate_on(resolve(stream)->device, size);
  if (address) find(address)->is_stream_ordered = true;
  return address;
}

inline void* allocate_pinned(size_t size) {
  potentially_unsafe();
  if (size == 0) return nullptr;
  char* pages = map_pages(size, PROT_READ | PROT_WRITE, MAP_SHARED);
  return add({pages, pages, size, current_device()});
}

// Linux copies pinned private pages at each fork. io_uring pins pages as a driver does, so where it
// is allowed that happens here too.
inline int pin_in_kernel(void* address, size_t size) {
  io_uring_params parameters = {};
  const int ring = syscall(SYS_io_uring_setup, 1, &parameters);
  const iovec pages = {address, size};
  syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &pages, 1);
  return ring;
}

// `cudaHostRegister`, and `cudaErrorHostMemoryAlreadyRegistered`: no two ranges may overlap.
inline void register_pages(void* pointer, size_t size) {
  auto* address = static_cast<char*>(pointer);
  potentially_unsafe();
  require(address && size > 0, cudaErrorInvalidValue);
  const auto next = the<Blocks>().lower_bound(address);
  require(!find(address) && (next == the<Blocks>().end() || next->first >= address + size),
          cudaErrorHostMemoryAlreadyRegistered);
  add({address, address, size, current_device(), true, pin_in_kernel(address, size)});
}

inline std::shared_ptr<Block> block_at(void* address, bool is_registered) {
  const auto block = find(address);
  require(block && block->address == address && block->is_registered == is_registered,
          is_registered ? cudaErrorHostMemoryNotRegistered : cudaErrorInvalidValue);
  return block;
}

inline void remove(Block& block) {
  block.freed = true;
  if (block.is_registered) {
    close(block.kernel_pin);
  } else {
    munmap(block.address, block.size);
    if (block.is_on_device()) munmap(block.bytes, block.size);
  }
  the<Blocks>().erase(block.address);
}

// `cudaFree` "may perform implicit synchronization", except of what `cudaMallocAsync` gave.
// Unpinning does so too.
inline void free_now(void* address, bool is_registered = false) {
  if (!address) return;
  potentially_unsafe();
  if (const auto block = block_at(address, is_registered); !block->is_stream_ordered) {
    synchronize_device(block->device);
  }
  remove(*block_at(address, is_registered));
}

// `cudaFreeAsync`: the memory must not be used once the stream has got this far. What a graph frees
// it allocates again when it is replayed, so that stays.
inline void free_later(void* address, CUstream stream) {
  if (!address) return;
  const bool stays = resolve(stream)->capture;
  enqueue(stream, [=, block = block_at(address, false)] {
    if (!stays) remove(*block);
    return true;
  });
}

// Some bytes that work is going to touch.
class Span {
 public:
  Span(const void* address, size_t size)
      : address_(static_cast<char*>(const_cast<void*>(address))), block_(find(address)) {
    require(!block_ || address_ + size <= block_->address + block_->size, cudaErrorInvalidValue);
  }

  bool is_pageable() const { return !block_; }

  // Null, and the end of all CUDA work, if they have been freed meanwhile.
  char* touch() const {
    if (!block_) return address_;
    if (!block_->freed) return block_->bytes + (address_ - block_->address);
    std::fprintf(stderr, "simulated GPU: %p was used after it had been freed\n", address_);
    the<Process>().fatal = cudaErrorIllegalAddress;
    return nullptr;
  }

 private:
  char* address_;
  std::shared_ptr<Block> block_;
};

// "API synchronization behavior": with pageable memory, even an asynchronous copy may wait.
inline void copy(void* to, const void* from, size_t size, CUstream stream) {
  const Span target(to, size), source(from, size);
  enqueue(stream, [=] {
    char *written = target.touch(), *read = source.touch();
    if (written && read) std::memmove(written, read, size);
    return true;
  });
  if (target.is_pageable() || source.is_pageable()) wait_for(asked_of(stream));
}

inline void fill(void* to, const void* element, size_t width, size_t count, CUstream stream) {
  const Span target(to, width * count);
  require(!target.is_pageable() || count == 0, cudaErrorInvalidValue);
  enqueue(stream, [=, value = std::string(static_cast<const char*>(element), width)] {
    char* written = target.touch();
    for (size_t i = 0; written && i < count; i++) value.copy(written + i * width, width);
    return true;
  });
}

}  // namespace sim
