//! Our pointers against c10's. Each sample times both, one after the other, on the same object.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::Criterion;
use pyo3::prelude::*;
use rtorchptr::{TensorPtr, WeakTensorPtr};

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

struct Bench {
    criterion: Criterion,
    rows: Vec<String>,
}

impl Bench {
    fn compare(&mut self, name: &str, ours: impl Fn(), peer: impl Fn(u64)) {
        let mut samples = Vec::new();
        self.criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|times| {
                // What we defer is part of what we cost.
                let our_time = time(|| {
                    (0..times).for_each(|_| ours());
                    rtorchptr::flush().expect("this is no deleter");
                });
                let each = |total: Duration| total.as_secs_f64() * 1e9 / times as f64;
                samples.push((each(our_time), each(time(|| peer(times)))));
                our_time
            });
        });
        // The first half is the warm-up.
        let samples = &samples[samples.len() / 2..];
        if !samples.is_empty() {
            let of = |pick: fn(&(f64, f64)) -> f64| median(samples.iter().map(pick).collect());
            let (ours, peer, ratio) = (of(|it| it.0), of(|it| it.1), of(|it| it.0 / it.1));
            self.rows.push(format!("{name:<52}{ours:>8.1}{peer:>8.1}{ratio:>8.2}"));
        }
    }

    fn lock(&mut self, case: &str, weak: &WeakTensorPtr) {
        let ours = || drop(black_box(weak.upgrade()));
        self.compare(&format!("weak lock, {case}"), ours, |times| probe::peer_lock(weak, times));
    }

    fn clone_and_lock(&mut self, case: &str, tensor: &TensorPtr) {
        let ours = || drop(black_box(tensor.clone()));
        let peer = |times| probe::peer_clone(tensor, times);
        self.compare(&format!("clone and drop, {case}"), ours, peer);
        self.lock(case, &tensor.downgrade());
    }
}

fn main() -> PyResult<()> {
    let criterion = Criterion::default()
        .sample_size(40)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    let mut bench = Bench { criterion: criterion.configure_from_args(), rows: Vec::new() };
    bench.clone_and_lock("no Python", &TensorPtr::from_owner(vec![0f32], &[1]).expect("it fits"));

    Python::initialize();
    let (_object, tensor) = Python::attach(|py| {
        let object = py.import("torch")?.call_method1("ones", (1,))?;
        let tensor: TensorPtr = object.extract()?;
        bench.clone_and_lock("Python's tensor, GIL held", &tensor);
        PyResult::Ok((object.unbind(), tensor))
    })?;
    bench.clone_and_lock("Python's tensor, no GIL", &tensor);

    // Now every lock and every drop changes the count of the Python object as well.
    let weak = tensor.downgrade();
    drop(tensor);
    rtorchptr::flush()?;
    Python::attach(|_| bench.lock("only Python holds it, GIL held", &weak));
    bench.lock("only Python holds it, no GIL", &weak);

    println!("{:<52}{:>8}{:>8}{:>8}", "nanoseconds", "ours", "C++", "ratio");
    println!("{}", bench.rows.join("\n"));
    Ok(())
}
