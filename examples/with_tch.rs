//! tch computes on memory that Rust owns, in a program that has no Python.

use std::error::Error;

use rtorchptr::{Buffer, TensorPtr};
use tch::{Device, Kind, Tensor};

fn main() -> Result<(), Box<dyn Error>> {
    let mut values = Buffer::<f32>::zeroed(6)?;
    values.iter_mut().zip(1u8..).for_each(|(value, step)| *value = step.into());
    let address = values.as_ptr();

    let mut rows = Tensor::from(values.into_tensor(&[2, 3])?);
    rows *= 10;
    let sums = rows.matmul(&Tensor::ones([3], (Kind::Float, Device::Cpu)));
    let sums = TensorPtr::try_from(sums)?.to_vec::<f32>()?;
    assert_eq!(sums, [60., 150.]);

    // tch has let go, so the same bytes are Rust's again.
    let values = TensorPtr::try_from(rows)?.try_into_unique::<f32>()?;
    assert_eq!((values.as_ptr(), values[5]), (address, 60.));
    println!("torch {} summed the rows of {:?}: {sums:?}", rtorchptr::TORCH_VERSION, &values[..]);
    Ok(())
}
