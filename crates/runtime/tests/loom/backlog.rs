//! Each release runs once and no wake-up is lost, also when Python exits meanwhile.

use std::sync::Arc;
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::mpsc;
use loom::thread;

use crate::process::{Job, MODEL, Model};

/// Bytes that their user writes to before dropping them, and that their release writes to again.
#[derive(Clone, Default)]
struct Owner(Arc<UnsafeCell<u32>>);

// SAFETY: that no two threads use it at once is what is being checked.
unsafe impl Send for Owner {}

impl Owner {
    fn release(&self) -> Job {
        let owner = self.clone();
        self.0.with_mut(|_| ());
        Box::new(move || owner.count())
    }

    fn count(&self) {
        // SAFETY: as for `Send`.
        self.0.with_mut(|releases| unsafe { *releases += 1 });
    }

    fn releases(&self) -> u32 {
        // SAFETY: as for `Send`.
        self.0.with(|releases| unsafe { *releases })
    }
}

fn flush() {
    assert!(MODEL.backlog.wait_for(MODEL.backlog.next_sequence(), Duration::MAX).unwrap());
}

#[test]
fn the_release_thread_wakes_for_each_job_with_no_flush() {
    Model::check(|| {
        for _ in 0..2 {
            let (sender, done) = mpsc::channel();
            MODEL.backlog.push(Box::new(move || sender.send(()).unwrap()));
            done.recv().unwrap();
        }
    });
}

#[test]
fn a_flush_sees_a_release_and_the_one_that_it_defers() {
    Model::check(|| {
        let owner = Owner::default();
        let inner = owner.release();
        MODEL.backlog.push(Box::new(|| MODEL.backlog.push(inner)));
        flush();
        assert_eq!((owner.releases(), MODEL.pending()), (1, 0));
    });
}

#[test]
fn a_job_runs_once_when_another_thread_helps() {
    Model::check(|| {
        let owner = Owner::default();
        MODEL.backlog.push(owner.release());
        MODEL.backlog.run_batch();
        flush();
        assert_eq!(owner.releases(), 1);
    });
}

#[test]
fn every_flusher_wakes_when_a_promise_is_kept() {
    Model::check(|| {
        let (owner, sequence) = (Owner::default(), MODEL.backlog.promise());
        let job = owner.release();
        let flushers = [owner.clone(), owner].map(|owner| {
            thread::spawn(move || {
                flush();
                assert_eq!(owner.releases(), 1);
            })
        });
        MODEL.backlog.run(sequence, Some(job));
        flushers.into_iter().for_each(|flusher| flusher.join().unwrap());
    });
}

#[test]
fn exit_ends_a_flush_that_would_never_finish() {
    Model::check(|| {
        MODEL.backlog.promise();
        let flusher = thread::spawn(flush);
        MODEL.exit();
        flusher.join().unwrap();
    });
}

#[test]
fn no_release_runs_after_exit() {
    Model::check(|| {
        MODEL.backlog.push(Box::new(|| ()));
        MODEL.exit();
    });
}
