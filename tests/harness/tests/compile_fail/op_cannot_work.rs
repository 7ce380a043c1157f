use rtorchptr::{ReadGuard, TensorMut, TensorPtr, op};

#[op("mine::a")]
fn nested(_rows: Vec<Vec<i64>>) {}

#[op("mine::b", device = "cuda")]
fn guard_on_a_device(_x: ReadGuard<f32>) {}

#[op("mine::c", backward = same(grad) -> x)]
fn mutates(x: TensorMut) -> TensorPtr {
    (*x).clone()
}

#[op("mine::same")]
fn same(x: TensorPtr) -> TensorPtr {
    x
}

fn main() {}
