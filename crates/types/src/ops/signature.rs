//! An operator's schema, as `#[op]` reads it from a function. A `panic!` here is a compile error.

use std::fmt::Write;

use super::raw::Raw;
use crate::abi::tag;
use crate::guard::Wanted;
use crate::{DType, Error, Geometry};

/// How a tensor argument is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Taken {
    NoTensor,
    Handle,
    MutHandle,
    ReadGuard,
    WriteGuard,
    DeviceRead,
    DeviceWrite,
}

/// The type of an argument or a result.
#[derive(Clone, Copy, Debug)]
pub struct Type {
    name: &'static str,
    taken: Taken,
    has_optional_items: bool,
    is_list: bool,
    /// That of an array.
    len: Option<usize>,
    is_optional: bool,
    limit: Limit,
}

/// What a kernel refuses of the values that its schema allows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Limit {
    None,
    Guard(Wanted),
    /// The least, the most, and the name of the type.
    Integer(i128, i128, &'static str),
}

impl Type {
    /// That of a `TensorPtr`.
    pub const HANDLE: Self = Self::tensor(Taken::Handle);

    /// One that is no tensor, by its name in a schema.
    pub const fn plain(name: &'static str) -> Self {
        let taken = Taken::NoTensor;
        Self {
            name,
            taken,
            has_optional_items: false,
            is_list: false,
            len: None,
            is_optional: false,
            limit: Limit::None,
        }
    }

    pub(super) const fn tensor(taken: Taken) -> Self {
        Self { taken, ..Self::plain("Tensor") }
    }

    pub(super) const fn limited(self, limit: Limit) -> Self {
        Self { limit, ..self }
    }

    /// Refuses what taking the argument would, from the value that a shape function is given.
    pub(super) fn check(self, value: Raw<'_>) -> Result<(), Error> {
        match (value.tag(), self.limit) {
            (tag::LIST, _) => match (value.items(tag::LIST)?, self.len) {
                (items, Some(expected)) if items.len() != expected => {
                    Err(Error::ItemCount { expected, found: items.len() })
                }
                (items, _) => items.iter().try_for_each(|&item| self.check(item)),
            },
            (tag::INT, Limit::Integer(least, most, of)) => match value.words(tag::INT)?[0] as i64 {
                value if (least..=most).contains(&value.into()) => Ok(()),
                value => Err(Error::OutOfRange { value, of }),
            },
            (tag::SPEC, Limit::Guard(wanted)) => {
                let (dtype, sizes) =
                    value.items(tag::SPEC)?.split_first().expect("a spec has a dtype");
                let Some(dtype) = DType::from_wide_code(dtype.words(tag::DTYPE)?[0]) else {
                    return Ok(());
                };
                // A symbolic size shows as 1.
                let shape =
                    Vec::from_iter(sizes.iter().map(|it| it.words(tag::INT).map_or(1, |it| it[0])));
                wanted.check(dtype, &Geometry::contiguous(dtype, &shape)?.by_ref())
            }
            _ => Ok(()),
        }
    }

    pub(super) const fn list(self) -> Self {
        assert!(!self.is_list, "an operator cannot have a list of lists");
        Self { has_optional_items: self.is_optional, is_list: true, is_optional: false, ..self }
    }

    pub(super) const fn array(self, len: usize) -> Self {
        Self { len: Some(len), ..self.list() }
    }

    pub(super) const fn optional(self) -> Self {
        assert!(!self.is_optional, "an operator cannot have an Option of an Option");
        assert!(
            !self.is_list || matches!(self.taken, Taken::NoTensor),
            "torch does not dispatch on an optional list of tensors. Take a Vec, which may be empty"
        );
        Self { is_optional: true, ..self }
    }

    const fn is_mutated(self) -> bool {
        matches!(self.taken, Taken::MutHandle | Taken::WriteGuard | Taken::DeviceWrite)
    }

    const fn is_guard(self) -> bool {
        matches!(self.taken, Taken::ReadGuard | Taken::WriteGuard)
    }

    const fn is_on_device(self) -> bool {
        matches!(self.taken, Taken::DeviceRead | Taken::DeviceWrite)
    }

    /// A result has no `place`.
    fn spell(self, place: Option<usize>) -> String {
        let alias =
            place.filter(|_| self.is_mutated()).map_or(String::new(), |it| format!("(a{it}!)"));
        let mark = |is_optional| if is_optional { "?" } else { "" };
        // torch knows a length only for a list of `int`, and Python may then give one for all.
        let has_length = self.name == "SymInt" && place.is_some() && !self.has_optional_items;
        let (name, brackets) = match self.len {
            Some(len @ 1..) if has_length => ("int", format!("[{len}]")),
            _ => (self.name, if self.is_list { "[]" } else { "" }.into()),
        };
        let (items, whole) = (mark(self.has_optional_items), mark(self.is_optional));
        format!("{name}{alias}{items}{brackets}{whole}")
    }
}

/// One of the things that a backward takes, by its place.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "their names say it")]
pub enum BackwardInput {
    Argument(usize),
    Result(usize),
    Gradient(usize),
}

/// Another operator, which gives this one's gradients.
#[derive(Debug)]
pub struct Backward {
    /// Its name.
    pub name: &'static str,
    /// What it takes.
    pub sources: &'static [BackwardInput],
    /// The arguments whose gradients it gives.
    pub targets: &'static [usize],
}

/// All that `#[op]` knows of a kernel, but its code.
#[derive(Debug)]
#[expect(missing_docs, reason = "their names say it")]
pub struct Signature {
    pub name: &'static str,
    pub device: Option<&'static str>,
    pub doc: &'static str,
    pub is_pure: bool,
    pub is_composite: bool,
    pub autocast: Option<DType>,
    pub arguments: &'static [(&'static str, Type)],
    /// How many of the arguments come before `*`, if there is a `signature`.
    pub positional: Option<usize>,
    pub results: &'static [Type],
    pub backward: Option<Backward>,
}

impl Signature {
    /// Panics with the reason, if it cannot work.
    pub const fn check(&self) {
        assert!(self.arguments.len() <= 64, "an operator may have 64 arguments");
        let (mut is_for_host, mut is_for_cuda) = match self.device {
            Some(name) => (matches!(name.as_bytes(), b"cpu"), matches!(name.as_bytes(), b"cuda")),
            None => (true, true),
        };
        let mut rest = self.arguments;
        while let [(_, argument), more @ ..] = rest {
            assert!(
                is_for_host || !argument.is_guard(),
                "a guard is for host memory. On a GPU, take a DeviceRead or a DeviceWrite"
            );
            assert!(
                is_for_cuda || !argument.is_on_device(),
                "a DeviceRead or a DeviceWrite is for CUDA. On the host, take a ReadGuard or a WriteGuard"
            );
            is_for_host &= !argument.is_on_device();
            is_for_cuda &= !argument.is_guard();
            assert!(
                !self.is_composite || !(argument.is_guard() || argument.is_on_device()),
                "torch cannot see through a guard. A composite operator takes a &TensorPtr or a TensorMut"
            );
            let place = self.arguments.len() - rest.len();
            assert!(
                !matches!(self.positional, Some(count) if place >= count) || !argument.is_mutated(),
                "torch would take a mutated keyword-only argument for an out=. Put it before the `*`"
            );
            assert!(
                self.backward.is_none() || !argument.is_mutated(),
                "an operator that mutates an argument cannot have a backward"
            );
            rest = more;
        }
        let mut rest = self.results;
        while let [result, more @ ..] = rest {
            assert!(
                !result.is_mutated(),
                "an operator cannot return an argument. Return a new TensorPtr"
            );
            rest = more;
        }
        let Some(Backward { targets: mut rest, .. }) = self.backward else { return };
        while let [target, more @ ..] = rest {
            let is_tensor = !matches!(self.arguments[*target].1.taken, Taken::NoTensor);
            assert!(is_tensor, "only a tensor has a gradient");
            rest = more;
        }
    }

    /// Those that are `None` unless given. With no `signature`, that is the options at the end.
    pub(super) fn left_out(&self) -> impl Iterator<Item = &'static str> {
        let is_left_out = |it: &&(_, Type)| self.positional.is_none() && it.1.is_optional;
        self.arguments.iter().rev().take_while(is_left_out).map(|it| it.0)
    }

    /// Without the defaults, since torch's parser cannot read them all.
    pub(super) fn schema(&self) -> String {
        let mut schema = format!("{}(", self.name);
        for (place, (name, argument)) in self.arguments.iter().enumerate() {
            let comma = if place == 0 { "" } else { ", " };
            let star = if self.positional == Some(place) { "*, " } else { "" };
            _ = write!(schema, "{comma}{star}{} {name}", argument.spell(Some(place)));
        }
        let results = Vec::from_iter(self.results.iter().map(|result| result.spell(None)));
        format!("{schema}) -> ({})", results.join(", "))
    }

    /// Guards imply one.
    pub(super) fn device(&self) -> Option<&'static str> {
        let implied = |(_, it): &(_, Type)| {
            it.is_guard().then_some("cpu").or(it.is_on_device().then_some("cuda"))
        };
        self.device.or_else(|| self.arguments.iter().find_map(implied))
    }

    /// A bit for each argument that must not be written to, and that no guard protects.
    pub(super) fn handles(&self) -> u64 {
        let places = self.arguments.iter().enumerate();
        places.map(|(place, (_, it))| u64::from(it.taken == Taken::Handle) << place).sum()
    }

    /// As the table counts.
    pub(super) fn place(&self, source: BackwardInput) -> usize {
        match source {
            BackwardInput::Argument(place) => place,
            BackwardInput::Result(place) => self.arguments.len() + place,
            BackwardInput::Gradient(place) => self.arguments.len() + self.results.len() + place,
        }
    }
}
