//! Waiting for deferred releases, and counting them.

#![expect(unsafe_code)]

use std::time::Duration;

use crate::{Counters, Result, table};

/// Waits, without the GIL, until every release deferred so far has run. Counts are exact afterwards.
///
/// # Errors
/// Inside an owner's drop or a graph capture, where it would wait for itself.
pub fn flush() -> Result<()> {
    flush_timeout(Duration::MAX).map(drop)
}

/// As [`flush`], but gives up after `timeout`. Returns whether everything has run.
pub fn flush_timeout(timeout: Duration) -> Result<bool> {
    let (flush, nanoseconds) =
        (table::get()?.flush, timeout.as_nanos().try_into().unwrap_or(u64::MAX));
    // SAFETY: it takes any number.
    unsafe { table::give(|out| flush(nanoseconds, out)) }
}

/// Totals since the process started, over every extension. Without the package they are all 0.
pub fn counters() -> Counters {
    let keep = |values: &[u64]| {
        let mut counters = Counters::default();
        counters.fields().into_iter().zip(values).for_each(|(field, value)| *field = *value);
        counters
    };
    // SAFETY: it takes any sink.
    table::collect(keep, |sink| table::get().map(|table| unsafe { (table.counters)(sink) }))
        .unwrap_or_default()
}
