//! Autograd's modes, which each thread has for itself.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use crate::ffi::access as ffi;

/// Turns grad off on this thread until the result is dropped, as `torch.no_grad()` does.
///
/// ```
/// let weights = rtorchptr::TensorPtr::from_owner(vec![1f32], &[1])?;
/// weights.set_requires_grad(true)?;
/// assert!(weights.write::<f32>().is_err());
/// let _no_grad = rtorchptr::no_grad();
/// weights.write::<f32>()?[[0]] -= 0.1;
/// # Ok::<(), rtorchptr::Error>(())
/// ```
pub fn no_grad() -> NoGrad {
    NoGrad { _entered: Entered::new(|| Box::new(ffi::no_grad_enter())) }
}

/// Puts this thread in inference mode until the result is dropped, as `torch.inference_mode()` does.
pub fn inference_mode() -> InferenceMode {
    InferenceMode { _entered: Entered::new(|| Box::new(ffi::inference_mode_enter())) }
}

/// Makes one of c10's guards, whose drop puts back the state that it found.
type Enter = fn() -> Box<dyn Any>;

type Stack = Vec<(Rc<Enter>, Box<dyn Any>)>;

thread_local! {
    /// The modes that this thread is in, innermost last.
    static STACK: RefCell<Stack> = const { RefCell::new(Vec::new()) };
}

/// It is known in the stack by its address, and is not `Send`.
struct Entered(Rc<Enter>);

impl Entered {
    fn new(enter: Enter) -> Self {
        let (new, guard) = (Rc::new(enter), enter());
        STACK.try_with(|stack| stack.borrow_mut().push((new.clone(), guard))).ok();
        Self(new)
    }
}

impl Drop for Entered {
    /// c10's guards must end innermost first. So the later ones end too, and are entered again.
    fn drop(&mut self) {
        let leave = |stack: &RefCell<Stack>| {
            let (mut stack, mut later) = (stack.borrow_mut(), Vec::new());
            while let Some((mode, _guard)) = stack.pop()
                && !Rc::ptr_eq(&mode, &self.0)
            {
                later.push(mode);
            }
            stack.extend(later.into_iter().rev().map(|mode| (mode.clone(), mode())));
        };
        STACK.try_with(leave).ok();
    }
}

macro_rules! modes {
    ($($name:ident from $function:ident),*) => {$(
        #[doc = concat!("What [`", stringify!($function), "`] gives.")]
        /// Dropping it ends that mode and no other, so several may be dropped in any order.
        #[must_use = "the mode ends when this is dropped"]
        pub struct $name {
            _entered: Entered,
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}

modes!(NoGrad from no_grad, InferenceMode from inference_mode);
