//! What all our locks have in common. Under `--cfg loom` their parts are loom's.

#[cfg(not(loom))]
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard, atomic};

#[cfg(loom)]
pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard, atomic};

/// Makes a function `const`, which none that builds loom's types can be.
macro_rules! const_fn {
    ($(#[$meta:meta])* pub fn $($rest:tt)*) => {
        #[cfg(not(loom))]
        $(#[$meta])* pub const fn $($rest)*
        #[cfg(loom)]
        $(#[$meta])* pub fn $($rest)*
    };
}

/// A thread-local `Cell`. loom runs all its threads on one of the system's, and so has its own.
macro_rules! thread_cell {
    ($(#[$meta:meta])* $name:ident: $type:ty = $value:expr) => {
        #[cfg(not(loom))]
        thread_local!($(#[$meta])* static $name: Cell<$type> = const { Cell::new($value) });
        #[cfg(loom)]
        loom::thread_local!(static $name: Cell<$type> = Cell::new($value));
    };
}

pub(crate) use {const_fn, thread_cell};
