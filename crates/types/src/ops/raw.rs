//! The table's values, with the lifetime of what they borrow.

#![expect(unsafe_code)]

use std::borrow::Borrow;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::{ptr, slice};

use super::interface::Interface;
use crate::Error;
use crate::abi::{self, Sink, Value, tag};

/// # Invariants
/// The value is as its tag says, and what it points to lives for `'a`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Raw<'a>(Value, PhantomData<&'a ()>);

/// Keeps the items of the lists that are being sent.
#[derive(Debug, Default)]
pub struct Lists(RefCell<Vec<Vec<Value>>>);

impl Lists {
    pub(super) fn keep<'a>(
        &'a self,
        tag: u32,
        items: impl IntoIterator<Item = Raw<'a>>,
    ) -> Raw<'a> {
        let items = Vec::from_iter(items.into_iter().map(|item| item.0));
        // A vector's items stay in place when it moves, and these are never changed.
        let list = Raw::new(tag, [items.as_ptr().expose_provenance(), items.len()]);
        self.0.borrow_mut().push(items);
        list
    }
}

impl<'a> Raw<'a> {
    pub(super) const NONE: Self = Self::new(tag::NONE, [0; 2]);

    /// Only this module may use a tag that has an address or a device.
    #[inline]
    pub(super) const fn new(tag: u32, words: [usize; 2]) -> Self {
        Self(Value { tag, words }, PhantomData)
    }

    /// # Safety
    /// There are `len` values, and each upholds the invariant.
    #[inline]
    pub unsafe fn slice(values: *const Value, len: usize) -> &'a [Self] {
        // SAFETY: the caller's promise, and we are transparent.
        if len == 0 { &[] } else { unsafe { slice::from_raw_parts(values.cast(), len) } }
    }

    #[inline]
    pub(super) fn records(values: &[Self]) -> &[Value] {
        // SAFETY: we are transparent.
        unsafe { slice::from_raw_parts(values.as_ptr().cast(), values.len()) }
    }

    #[inline]
    pub(super) fn record(self) -> Value {
        self.0
    }

    #[inline]
    pub(super) fn int(value: i64) -> Self {
        Self::new(tag::INT, [value as usize, 0])
    }

    pub(super) fn text(text: &'a str) -> Self {
        Self::new(tag::STR, [text.as_ptr().expose_provenance(), text.len()])
    }

    pub(super) fn list(tag: u32, items: &'a [Self]) -> Self {
        Self::new(tag, [items.as_ptr().expose_provenance(), items.len()])
    }

    /// It borrows `tensor`.
    #[inline]
    pub fn tensor<I: Interface>(tensor: &'a I::Tensor) -> Self {
        Self::new(tag::TENSOR, [I::handle(tensor).expose_provenance(), 0])
    }

    /// It borrows nothing.
    pub fn device<I: Interface>(device: I::Device) -> Self {
        let abi::Device { kind, index } = I::device_record(device);
        Self::new(tag::DEVICE, [kind as usize, index as usize])
    }

    /// A [`tag`].
    #[inline]
    pub fn tag(self) -> u32 {
        self.0.tag
    }

    /// Its words, if it has this tag.
    #[inline]
    pub fn words(self, tag: u32) -> Result<[usize; 2], Error> {
        if self.0.tag == tag { Ok(self.0.words) } else { Err(self.is_not(describe(tag))) }
    }

    #[inline]
    pub(super) fn is_not(self, expected: &'static str) -> Error {
        Error::WrongValue { expected, found: describe(self.0.tag) }
    }

    /// The items of a value that has some, under this tag.
    #[inline]
    pub fn items(self, tag: u32) -> Result<&'a [Self], Error> {
        assert!(matches!(tag, tag::LIST | tag::SPEC | tag::FORMULA));
        let [address, len] = self.words(tag)?;
        // SAFETY: with this tag, the value points to `len` others that live as long as it does.
        Ok(unsafe { Self::slice(ptr::with_exposed_provenance(address), len) })
    }

    pub(super) fn bytes(self) -> Result<&'a [u8], Error> {
        let [address, len] = self.words(tag::STR)?;
        // SAFETY: with this tag, the value points to `len` bytes that live as long as it does.
        Ok(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), len) })
    }

    /// Borrowed for `'a`.
    #[inline]
    pub fn handle(self) -> Result<*mut abi::Tensor, Error> {
        match self.0.tag {
            tag::TENSOR => Ok(ptr::with_exposed_provenance_mut(self.0.words[0])),
            _ => Err(self.is_not("a tensor")),
        }
    }

    /// It counts no reference.
    #[inline]
    pub fn lend_tensor<I: Interface>(self) -> Result<impl Borrow<I::Tensor> + 'a, Error> {
        struct Lent<T>(ManuallyDrop<T>);
        impl<T> Borrow<T> for Lent<T> {
            fn borrow(&self) -> &T {
                &self.0
            }
        }
        // SAFETY: by the invariant there is a strong reference for `'a`, and this one is not dropped.
        self.handle().map(|handle| Lent(ManuallyDrop::new(unsafe { I::take_over(handle) })))
    }

    /// A new reference.
    #[inline]
    pub fn to_tensor<I: Interface>(self) -> Result<I::Tensor, Error> {
        Ok(self.lend_tensor::<I>()?.borrow().clone())
    }

    /// As the interface has it.
    pub fn to_device<I: Interface>(self) -> Result<I::Device, Error> {
        let [kind, index] = self.words(tag::DEVICE)?.map(|word| word as i32);
        // SAFETY: with this tag, the value has the record of a device of the package's.
        Ok(unsafe { I::device_of(abi::Device { kind, index }) })
    }

    /// # Safety
    /// The table's rules for a sink.
    #[inline]
    pub(super) unsafe fn pour(self, sink: &Sink<Value>) {
        // SAFETY: the caller's promise, and the invariant.
        unsafe { (sink.accept)(sink.context, &self.0, 1) }
    }
}

fn describe(tag: u32) -> &'static str {
    match tag {
        tag::NONE => "None",
        tag::BOOL => "a bool",
        tag::INT => "an integer",
        tag::FLOAT => "a float",
        tag::COMPLEX => "a complex number",
        tag::STR => "a string",
        tag::DTYPE => "a dtype",
        tag::LAYOUT => "a layout",
        tag::MEMORY_FORMAT => "a memory format",
        tag::DEVICE => "a device",
        tag::TENSOR | tag::SPEC => "a tensor",
        tag::LIST => "a list or several results",
        tag::FORMULA => "a symbolic integer",
        _ => "an integer beyond 64 bits with a sign, or a kind of value that Rust has no type for",
    }
}
