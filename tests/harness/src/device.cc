// A PrivateUse1 device whose memory is the host's. Registering it changes the process for good.

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace {

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

}  // namespace

extern "C" void register_test_device(c10::Allocator* allocator) {
  c10::SetAllocator(c10::kPrivateUse1, allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  // The registrar only stores the pointer.
  c10::impl::DeviceGuardImplRegistrar(c10::kPrivateUse1,
                                      new c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1>);
}
