//! The bytes that a strided tensor touches, and whether two have any in common.

use smallvec::SmallVec;

use rtorchptr_types::GeometryRef;

/// How many guesses may go into telling two tensors apart, which is NP-hard. Past that they count as
/// overlapping. Slices of one tensor need a handful.
const PATIENCE: u32 = 4096;

/// Up to `count` steps of `stride` bytes.
#[derive(Clone, Copy, Debug)]
struct Term {
    stride: usize,
    count: usize,
}

type Terms = SmallVec<[Term; 8]>;

/// The addresses that are `start` plus some steps of each term.
#[derive(Debug)]
pub(super) struct Pattern {
    pub(super) start: usize,
    pub(super) end: usize,
    /// `None` for all that lie between.
    terms: Option<Box<[Term]>>,
}

impl Pattern {
    /// `start` and `end` are those of `geometry`.
    #[inline(always)]
    pub(super) fn new(start: usize, end: usize, geometry: &GeometryRef<'_>) -> Self {
        Self { start, end, terms: if geometry.is_contiguous() { None } else { gaps(geometry) } }
    }

    #[inline]
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end && self.meets(other)
    }

    /// Going up from our start and down from the other's end, the steps must cover the distance.
    #[cold]
    fn meets(&self, other: &Self) -> bool {
        let terms = |pattern: &Self| match &pattern.terms {
            Some(terms) => Terms::from_slice(terms),
            None => Terms::from_elem(Term { stride: 1, count: pattern.end - pattern.start - 1 }, 1),
        };
        let terms = merged(terms(self).into_iter().chain(terms(other)));
        can_sum(&terms, other.end - 1 - self.start, &mut { PATIENCE })
    }
}

#[inline(never)]
fn gaps(geometry: &GeometryRef<'_>) -> Option<Box<[Term]>> {
    let term = |(size, stride): (usize, usize)| Term {
        stride: stride * geometry.width(),
        count: size - 1,
    };
    let within = Term { stride: 1, count: geometry.width() - 1 };
    match &merged(geometry.steps().map(term).chain([within]))[..] {
        [_] => None,
        terms => Some(terms.into()),
    }
}

/// The same sums from fewer terms, by rising stride. The first has a stride of 1.
fn merged(terms: impl Iterator<Item = Term>) -> Terms {
    let mut terms: Terms = terms.filter(|term| term.stride > 0 && term.count > 0).collect();
    terms.sort_unstable_by_key(|term| term.stride);
    let mut merged = Terms::from_elem(Term { stride: 1, count: 0 }, 1);
    for term in terms {
        let bridges = |finer: &&mut Term| {
            term.stride.is_multiple_of(finer.stride)
                && term.stride / finer.stride <= finer.count + 1
        };
        match merged.iter_mut().find(bridges) {
            Some(finer) => finer.count += term.stride / finer.stride * term.count,
            None => merged.push(term),
        }
    }
    merged
}

/// Whether some steps of [`merged`] terms come to `total`, or `patience` runs out first.
fn can_sum(terms: &[Term], total: usize, patience: &mut u32) -> bool {
    let [unit, .., last] = terms else { return total <= terms[0].count };
    let divisor = terms[1..].iter().fold(0, |divisor, term| gcd(divisor, term.stride));
    if total % divisor > unit.count {
        return false;
    }
    let rest = &terms[..terms.len() - 1];
    let reach: usize = rest.iter().map(|term| term.stride * term.count).sum();
    let fewest = total.saturating_sub(reach).div_ceil(last.stride);
    (fewest..=last.count.min(total / last.stride)).any(|steps| {
        *patience = patience.saturating_sub(1);
        *patience == 0 || can_sum(rest, total - steps * last.stride, patience)
    })
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
