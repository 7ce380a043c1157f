//! Each public call that no other benchmark has, beside tch or the standard library. The worst come first.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rtorchptr::{
    AllocatorRef, Buffer, DType, DataPtr, Device, GeneratorPtr, Geometry, IValue, Pool, Result,
    StoragePtr, TensorPtr,
};
use tch::{Kind, Tensor};

const FLOATS: (Kind, tch::Device) = (Kind::Float, tch::Device::Cpu);

fn nanoseconds<R>(mut call: impl FnMut() -> R) -> f64 {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(4) {
        (0..=count).for_each(|_| drop(black_box(call())));
        count = 2 * count + 1;
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(count)
}

/// The median ratio of five turns, and our time in that turn.
fn compare<R, S>(mut ours: impl FnMut() -> R, mut peer: impl FnMut() -> S) -> (f64, f64) {
    let mut turns = [(); 5].map(|()| {
        let time = nanoseconds(&mut ours);
        (time / nanoseconds(&mut peer), time)
    });
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    turns[2]
}

macro_rules! table {
    ($($ours:expr => $peer:expr;)*) => {
        vec![$((compare(|| $ours.expect("it is valid"), || $peer), stringify!($ours))),*]
    };
}

fn ok<T>(value: T) -> Result<T> {
    Ok(value)
}

fn run(rows: usize, columns: usize) -> Result<()> {
    let (len, shape, signed) = (rows * columns, [rows, columns], [rows as i64, columns as i64]);
    let (values, mut out, mut theirs) = (vec![1f32; len], vec![0f32; len], vec![0f32; len]);
    let (bytes, shared) = (vec![0u8; 4 * len], Arc::<[u8]>::from(vec![0; 4 * len]));
    let [t, other] =
        [(); 2].map(|()| TensorPtr::from_owner(values.clone(), &shape).expect("it fits"));
    let [mut stock, stock_other] = [(); 2].map(|()| Tensor::ones(signed, FLOATS));
    let (turned, mut stock_turned) = (t.t()?, stock.tr());
    let (storage, twin, geometry) =
        (t.storage()?, other.storage()?, Geometry::contiguous(DType::F32, &shape)?);
    let (allocator, pool) = (AllocatorRef::of(Device::CPU)?, Pool::<f32>::new(len, 2));
    let generator = GeneratorPtr::with_seed(1);

    let mut rows = table! {
        t.sizes() => stock.size();
        t.strides() => stock.stride();
        t.numel() => stock.numel();
        t.dim() => stock.dim();
        t.dtype() => stock.kind();
        t.device() => stock.device();
        t.is_contiguous() => stock.is_contiguous();
        t.data_address() => stock.data_ptr();
        ok(t.requires_grad()) => stock.requires_grad();
        t.storage() => stock.shallow_clone();
        t.read::<f32>() => stock.shallow_clone();
        t.write::<f32>() => stock.shallow_clone();
        turned.read::<f32>().and_then(|it| it.contiguous()) => stock_turned.contiguous();
        TensorPtr::zeros(DType::F32, &shape, Device::CPU) => Tensor::zeros(signed, FLOATS);
        TensorPtr::from_owner(values.clone(), &shape) => Tensor::from_slice(&values).view(signed);
        TensorPtr::from_shared(shared.clone(), DType::F32, &shape) => Tensor::from_data_size(&shared, &signed, Kind::Float);
        TensorPtr::from_storage(storage.clone(), &geometry) => stock.view(signed);
        t.to_vec::<f32>() => Vec::<f32>::try_from(stock.view(-1));
        turned.to_vec::<f32>() => Vec::<f32>::try_from(stock_turned.reshape(-1));
        t.copy_to(&mut out) => stock.copy_data(&mut theirs, len);
        t.copy_from(&values) => stock.copy_(&Tensor::from_slice(&values).view(signed));
        turned.copy_from(&values) => stock_turned.copy_(&Tensor::from_slice(&values).view([signed[1], signed[0]]));
        t.clone().into_bytes() => Vec::<f32>::try_from(stock.view(-1));
        t.to_dlpack(None).and_then(TensorPtr::from_dlpack) => stock.view(signed);
        t.set_requires_grad(false) => stock.set_requires_grad(false);
        StoragePtr::allocate(4 * len, allocator, true) => Tensor::empty(signed, FLOATS);
        allocator.allocate(4 * len) => Tensor::empty(signed, FLOATS);
        storage.fill(.., 0) => stock.zero_();
        storage.to_vec() => bytes.clone();
        storage.write(0, &bytes) => stock.copy_(&stock_other);
        storage.compare(&twin) => stock.equal(&stock_other);
        ok(DataPtr::from_shared(shared.clone())) => Box::new(shared.clone());
        Buffer::<f32>::zeroed(len) => vec![0f32; len];
        Buffer::collect(values.iter().map(|it| it * 2.)) => Vec::from_iter(values.iter().map(|it| it * 2.));
        Buffer::<f32>::zeroed(len).and_then(|it| it.into_tensor(&shape)) => Tensor::zeros(signed, FLOATS);
        pool.take() => Tensor::zeros(signed, FLOATS);
        pool.take_dirty() => Tensor::empty(signed, FLOATS);
        ok(rtorchptr::no_grad()) => tch::no_grad_guard();
        ok(rtorchptr::inference_mode()) => tch::no_grad_guard();
        generator.next_u64() => Tensor::randint(9, [1], (Kind::Int64, tch::Device::Cpu));
        ok(IValue::from(t.clone())) => tch::IValue::from(stock.shallow_clone());
    };
    rows.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
    println!("{:<72}{:>12}{:>8}", format!("Rust calls on {shape:?}"), "ns", "/ peer");
    for ((ratio, time), call) in rows {
        println!("  {:<70.70}{time:>12.0}{ratio:>8.2}", call.replace('\n', " "));
    }
    Ok(())
}

fn main() -> Result<()> {
    run(3, 11)?;
    run(1531, 1973)
}
