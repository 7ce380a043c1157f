//! What the entries for operators take and give.

use super::records::Sink;

/// The overloads that a name stands for.
#[derive(Debug)]
#[repr(C)]
pub struct Overloads([u8; 0]);

/// An argument or a result. It owns nothing: what it points to is borrowed for the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Value {
    /// A [`tag`]. One that the receiver does not know fits no type.
    pub tag: u32,
    /// What the tag says that they are, and otherwise 0.
    pub words: [usize; 2],
}

/// Codes for [`Value::tag`]. "Items" are the address of some values, and their number. With none, the
/// address may be null. Where the items have fixed meanings, any beyond those are ignored.
pub mod tag {
    /// `None`, or an undefined tensor.
    pub const NONE: u32 = 0;
    /// 0 or 1.
    pub const BOOL: u32 = 1;
    /// An `i64`.
    pub const INT: u32 = 2;
    /// An `f64`.
    pub const FLOAT: u32 = 3;
    /// Two of those.
    pub const COMPLEX: u32 = 4;
    /// The address of some bytes, and their number. They should be UTF-8.
    pub const STR: u32 = 5;
    /// c10's number.
    pub const DTYPE: u32 = 6;
    /// c10's number.
    pub const LAYOUT: u32 = 7;
    /// c10's number.
    pub const MEMORY_FORMAT: u32 = 8;
    /// The two fields of a [`Device`](crate::abi::Device), as `i64`s.
    pub const DEVICE: u32 = 9;
    /// A handle, beside a strong reference that is not the Python object's.
    pub const TENSOR: u32 = 10;
    /// Items.
    pub const LIST: u32 = 11;
    /// A keyword argument. Two items: a `STR` and its value.
    pub const NAMED: u32 = 12;
    /// What stands for a tensor in a shape function. Items: its dtype, and then each size.
    pub const SPEC: u32 = 13;
    /// A symbolic integer. Items: `INT`s, `SYMBOL`s, `UNKNOWN`s and `OPERATION`s, in postfix order.
    pub const FORMULA: u32 = 14;
    /// Its place among the symbols that this call of a shape function was given.
    pub const SYMBOL: u32 = 15;
    /// 0 to 6 for `+`, `-`, `*`, floor division, its remainder, `min` and `max`.
    pub const OPERATION: u32 = 16;
    /// What a kernel gives in place of its results. Items: a `cause` as an `INT`, a `STR`, and maybe an
    /// `INT`. For `RAISED` that is the class. For `PYTHON` it is 0, or a reference that the receiver takes,
    /// to a callable that raises the exception.
    pub const FAILURE: u32 = 17;
    /// Something that no other tag can say.
    pub const OTHER: u32 = 18;
    /// A size that depends on the data. A number tells it from the others in the same results.
    pub const UNKNOWN: u32 = 19;
}

/// A kernel or a shape function. It takes so many arguments, and gives its sink one value: `NONE`, the
/// one result, a `LIST` of several, or a `FAILURE`. It is called on any thread, for good.
pub type Function = unsafe extern "C" fn(*const Value, usize, Sink<Value>);

/// A kernel for an operator, and what else it brings.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Definition {
    /// A `STR`, with the operator's whole name and up to 64 arguments.
    pub schema: Value,
    /// A `STR` that names a kind of device, or `NONE` for any.
    pub device: Value,
    /// `NONE`, or a `LIST` of three: the name of an operator, the `LIST` of what it takes, and the
    /// `LIST` of the arguments whose gradients it gives. Those have `INT`s, which count through the
    /// arguments, then the results, and then the results' gradients.
    pub backward: Value,
    /// A bit for each argument that is to be borrowed for reading while the kernel runs.
    pub borrowed: u64,
    /// It runs without the GIL, and with grad off.
    pub kernel: Function,
    /// It has `SPEC`s for tensors, and may have `FORMULA`s for integers.
    pub shape: Option<Function>,
}
