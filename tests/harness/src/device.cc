// The least that torch needs of a PrivateUse1 device to make a storage on it. Registering it
// changes the process for good.

#include <c10/core/Allocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

extern "C" void register_test_device(c10::Allocator* allocator) {
  c10::SetAllocator(c10::kPrivateUse1, allocator);
  // The registrar only stores the pointer.
  c10::impl::DeviceGuardImplRegistrar(c10::kPrivateUse1,
                                      new c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1>);
}
