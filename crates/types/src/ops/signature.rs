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
}

/// The type of an argument or a result.
#[derive(Clone, Copy, Debug)]
pub struct Type {
    name: &'static str,
    taken: Taken,
    has_optional_items: bool,
    is_list: bool,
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
            (tag::LIST, _) => value.items(tag::LIST)?.iter().try_for_each(|&item| self.check(item)),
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

    pub(super) const fn optional(self) -> Self {
        assert!(!self.is_optional, "an operator cannot have an Option of an Option");
        assert!(
            !self.is_list || matches!(self.taken, Taken::NoTensor),
            "torch does not dispatch on an optional list of tensors. Take a Vec, which may be empty"
        );
        Self { is_optional: true, ..self }
    }

    const fn is_mutated(self) -> bool {
        matches!(self.taken, Taken::MutHandle | Taken::WriteGuard)
    }

    const fn is_guard(self) -> bool {
        matches!(self.taken, Taken::ReadGuard | Taken::WriteGuard)
    }

    fn spell(self, place: usize) -> String {
        let alias = if self.is_mutated() { format!("(a{place}!)") } else { String::new() };
        let marks = [(self.has_optional_items, "?"), (self.is_list, "[]"), (self.is_optional, "?")];
        let marks = marks.into_iter().filter_map(|(has, mark)| has.then_some(mark));
        format!("{}{alias}{}", self.name, String::from_iter(marks))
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
    pub is_pure: bool,
    pub arguments: &'static [(&'static str, Type)],
    pub results: &'static [Type],
    pub backward: Option<Backward>,
}

impl Signature {
    /// Panics with the reason, if it cannot work.
    pub const fn check(&self) {
        assert!(self.arguments.len() <= 64, "an operator may have 64 arguments");
        let is_for_host = match self.device {
            Some(device) => matches!(device.as_bytes(), b"cpu"),
            None => true,
        };
        let mut rest = self.arguments;
        while let [(_, argument), more @ ..] = rest {
            assert!(
                is_for_host || !argument.is_guard(),
                "a guard is for host memory. On another device, take a TensorPtr or a TensorMut"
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

    /// The options at the end may be left out.
    pub(super) fn schema(&self) -> String {
        let required =
            self.arguments.iter().rposition(|(_, it)| !it.is_optional).map_or(0, |at| at + 1);
        let mut schema = format!("{}(", self.name);
        for (place, (name, argument)) in self.arguments.iter().enumerate() {
            let comma = if place == 0 { "" } else { ", " };
            let default = if place < required { "" } else { "=None" };
            _ = write!(schema, "{comma}{} {name}{default}", argument.spell(place));
        }
        let results = Vec::from_iter(self.results.iter().map(|result| result.spell(0)));
        format!("{schema}) -> ({})", results.join(", "))
    }

    /// With a guard, that is the CPU.
    pub(super) fn device(&self) -> Option<&'static str> {
        self.device.or(self.arguments.iter().any(|(_, it)| it.is_guard()).then_some("cpu"))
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
