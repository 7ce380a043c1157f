//! Nobody is in Python when it is finalised.

use loom::thread;

use crate::process::{MODEL, Model};

fn exit_during(work: fn()) {
    let thread = thread::spawn(work);
    MODEL.exit();
    thread.join().unwrap();
}

#[test]
fn a_thread_is_either_waited_for_or_refused() {
    Model::check(|| exit_during(|| _ = MODEL.shutdown.postpone().map(|_it| MODEL.call_python())));
}

#[test]
fn whoever_holds_the_exit_back_may_go_on_calling_python() {
    Model::check(|| {
        exit_during(|| {
            MODEL.shutdown.hold_back(|| {
                drop(MODEL.shutdown.postpone().expect("it is holding the exit back"));
                MODEL.call_python();
            });
        });
    });
}
