//! Sets of addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A set of addresses, kept as the longest runs that it has.
#[derive(Clone, Default)]
pub(super) struct Extents {
    /// From start to end.
    runs: BTreeMap<usize, usize>,
    /// The same runs, as length and start.
    by_length: BTreeSet<(usize, usize)>,
    nbytes: usize,
}

impl Extents {
    pub(super) fn nbytes(&self) -> usize {
        self.nbytes
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().map(|(&start, &end)| start..end)
    }

    /// The first `nbytes` of the shortest run that has as many.
    pub(super) fn best_fit(&self, nbytes: usize) -> Option<Range<usize>> {
        self.by_length.range((nbytes, 0)..).next().map(|&(_, start)| start..start + nbytes)
    }

    pub(super) fn longest(&self) -> Option<Range<usize>> {
        self.by_length.last().map(|&(length, start)| start..start + length)
    }

    /// The last run that starts before `address`.
    pub(super) fn before(&self, address: usize) -> Option<Range<usize>> {
        self.runs.range(..address).next_back().map(|(&start, &end)| start..end)
    }

    /// Adds `new`, none of which is in the set.
    pub(super) fn insert(&mut self, mut new: Range<usize>) {
        if let Some(left) = self.before(new.start).filter(|left| left.end == new.start) {
            new.start = left.start;
            self.forget(left);
        }
        if let Some(&end) = self.runs.get(&new.end) {
            self.forget(new.end..end);
            new.end = end;
        }
        self.record(new);
    }

    /// Takes out whatever the set has of `gone`.
    pub(super) fn remove(&mut self, gone: &Range<usize>) {
        while let Some(run) = self.before(gone.end).filter(|run| run.end > gone.start) {
            self.forget(run.clone());
            self.record(run.start..gone.start);
            self.record(gone.end..run.end);
        }
    }

    fn record(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.runs.insert(run.start, run.end);
            self.by_length.insert((run.len(), run.start));
            self.nbytes += run.len();
        }
    }

    fn forget(&mut self, run: Range<usize>) {
        self.runs.remove(&run.start);
        self.by_length.remove(&(run.len(), run.start));
        self.nbytes -= run.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn extents_are_the_longest_runs_of_a_set(
            steps in prop::collection::vec((any::<bool>(), 0..60usize, 1..12usize), 0..40)
        ) {
            let (mut extents, mut model) = (Extents::default(), BTreeSet::new());
            for (add, start, length) in steps {
                let range = start..start + length;
                extents.remove(&range);
                model.retain(|address| !range.contains(address));
                if add {
                    extents.insert(range.clone());
                    model.extend(range);
                }
                let runs: Vec<_> = extents.iter().collect();
                prop_assert!(runs.iter().cloned().flatten().eq(model.iter().copied()));
                prop_assert!(runs.windows(2).all(|pair| pair[0].end < pair[1].start));
                prop_assert_eq!(extents.nbytes(), model.len());
                let best = runs.iter().filter(|run| run.len() >= length).min_by_key(|run| run.len());
                prop_assert_eq!(extents.best_fit(length), best.map(|run| run.start..run.start + length));
            }
        }
    }
}
