//! `c10::GeneratorImpl`. Each call takes the generator's own lock.

pub(crate) use bridge::*;

super::entry_points! {
    fn generator_new(seed: u64) -> *mut GeneratorImpl;
    fn generator_default() -> *mut GeneratorImpl;
}

super::opaque!(
    /// A source of random numbers. Reach it through a [`GeneratorPtr`](crate::GeneratorPtr).
    #[doc(alias = "CPUGeneratorImpl")]
    pub struct GeneratorImpl = "c10::GeneratorImpl"
);

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/generator.h");

        #[namespace = "c10"]
        type GeneratorImpl = super::GeneratorImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        type Void = crate::ffi::Void;

        /// Fresh from `new`, with no reference yet.
        fn generator_new(seed: u64) -> *mut GeneratorImpl;
        /// Borrowed, for ever.
        fn generator_default() -> *mut GeneratorImpl;
        unsafe fn generator_delete(generator: *mut GeneratorImpl);
        /// Borrowed, or null. The counts know of it only from torch 2.16.
        fn generator_pyobject(generator: &GeneratorImpl) -> *mut Void;
        fn generator_device(generator: &GeneratorImpl) -> Device;
        fn generator_state(generator: &GeneratorImpl) -> Result<UniquePtr<CxxString>>;
        /// torch does not check everything that it goes on to rely on.
        unsafe fn generator_set_state(generator: &GeneratorImpl, bytes: &[u8]) -> Result<()>;
        fn generator_next(generator: &GeneratorImpl) -> Result<u64>;
    }
}
