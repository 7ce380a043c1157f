//! Random number generators and their state.

#![expect(unsafe_code)]

use std::fmt;

use crate::ffi::generator as ffi;
use crate::{Device, Error, GeneratorImpl, GeneratorPtr, Result};

impl GeneratorPtr {
    /// A new CPU generator.
    ///
    /// ```
    /// use rtorchptr::GeneratorPtr;
    ///
    /// let (first, second) = (GeneratorPtr::with_seed(1), GeneratorPtr::with_seed(2));
    /// second.set_state(&first.state()?)?;
    /// assert_eq!(first.next_u64()?, second.next_u64()?);
    /// # Ok::<(), rtorchptr::Error>(())
    /// ```
    pub fn with_seed(seed: u64) -> Self {
        // SAFETY: it is fresh from `new`.
        unsafe { Self::from_new(ffi::generator_new(seed)) }
    }

    /// The one that CPU operators use unless they are given another.
    pub fn default_cpu() -> Self {
        // SAFETY: libtorch holds a reference for as long as it is loaded.
        Self::retain(unsafe { &*ffi::generator_default() })
    }
}

impl GeneratorImpl {
    /// The device whose operators it serves.
    pub fn device(&self) -> Device {
        ffi::generator_device(self)
    }

    /// Its state, as the bytes of torch's `get_state()`.
    ///
    /// # Errors
    /// If the device cannot give it just now.
    #[doc(alias = "get_state")]
    pub fn state(&self) -> Result<Vec<u8>> {
        Ok(ffi::generator_state(self)?.as_bytes().into())
    }

    /// Restores a [`state`](Self::state), so that the same numbers follow.
    ///
    /// # Errors
    /// If `state` has the wrong size or is corrupt. The generator is then unchanged.
    pub fn set_state(&self, state: &[u8]) -> Result<()> {
        let (device, expected, found) =
            (self.device(), ffi::generator_state(self)?.len(), state.len());
        if expected != found {
            return Err(Error::Invalid(format!(
                "the state of a {device} generator has {expected} bytes, not {found}"
            )));
        }
        if device.is_cpu() && !stays_in_table(state) {
            return Err(Error::Invalid(
                "the state is corrupt: its position is outside its table".into(),
            ));
        }
        // SAFETY: torch checks the rest.
        Ok(unsafe { ffi::generator_set_state(self, state) }?)
    }

    /// Draws 64 random bits.
    ///
    /// # Errors
    /// Unless this is a CPU generator.
    #[doc(alias = "random64")]
    pub fn next_u64(&self) -> Result<u64> {
        Ok(ffi::generator_next(self)?)
    }
}

/// The Mersenne Twister reads `left - 1` more of its 624 words from `next` on. torch checks each
/// number alone, and would read past the table if their sum were too large.
fn stays_in_table(state: &[u8]) -> bool {
    // The state starts `u64 seed, i32 left, i32 seeded, u64 next`.
    let left: i32 = bytemuck::pod_read_unaligned(&state[8..12]);
    let next: u64 = bytemuck::pod_read_unaligned(&state[16..24]);
    (1..=624).contains(&left) && next <= 625 - left as u64
}

impl fmt::Debug for GeneratorImpl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator")
            .field("address", &std::ptr::from_ref(self))
            .field("device", &self.device())
            .finish()
    }
}
