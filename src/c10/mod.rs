//! c10's rarely used names.

mod autograd;
mod generator;
pub mod interpreter;
mod ivalue;
mod modes;
mod names;
mod nested;
mod share_data;
mod storage_hook;

pub use ivalue::IValue;
pub use modes::{InferenceMode, NoGrad, inference_mode, no_grad};
pub use nested::Nested;
pub use storage_hook::{StorageCreate, StorageRequest};
