//! Operators in both directions, over whichever crate reaches the dispatcher.

mod arguments;
#[cfg(feature = "python")]
mod attachment;
mod call;
mod convert;
mod failure;
mod interface;
mod kernel;
mod outputs;
mod own;
#[cfg(feature = "rayon")]
mod parallel;
mod raw;
mod shape;
mod signature;
mod value;

pub use arguments::{Argument, TensorMut};
pub use call::{Arguments, Named, Op, named};
pub use convert::{FromValue, ToValue};
pub use failure::{ErrorClass, Failure, take_error};
pub use interface::Interface;
pub use kernel::{Operator, Registration, Stack, register};
pub use outputs::{Output, Reply};
#[cfg(feature = "rayon")]
pub use parallel::parallel;
pub use raw::{Lists, Raw};
pub use shape::{Spec, SymInt};
pub use signature::{Backward, BackwardInput, Signature, Type};
pub use value::Value;
