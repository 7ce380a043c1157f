//! Operators in both directions, over whichever crate reaches the dispatcher.

mod arguments;
#[cfg(feature = "python")]
mod attachment;
mod call;
mod convert;
#[cfg(feature = "python")]
mod export;
mod failure;
mod interface;
mod kernel;
mod method_table;
mod methods;
mod on_device;
mod outputs;
mod own;
mod raw;
mod scalar;
mod shape;
mod signature;
#[cfg(feature = "rayon")]
mod threads;
mod value;

pub use arguments::{Argument, TensorMut};
pub use call::{Arguments, Kept, Named, Op, named};
pub use convert::{FromValue, ToValue};
#[cfg(feature = "python")]
pub use export::{Home, register_in};
pub use failure::{ErrorClass, Failure, take_error};
pub use interface::Interface;
pub use kernel::{Defaults, Operator, Registration, Stack, register};
pub use on_device::DeviceGuard;
pub use outputs::{Output, Reply};
pub use raw::{Lists, Raw};
pub use scalar::Scalar;
pub use shape::{Spec, SymInt};
pub use signature::{Backward, BackwardInput, Signature, Type};
#[cfg(feature = "rayon")]
pub use threads::{OnTorchThreads, from_rows, parallel};
pub use value::Value;
