#![allow(unused)]

use rtorchptr::{TensorPtr, op};

#[op("mine::a", backward = backward(grad, by) -> x)]
fn forward(x: TensorPtr, by: f64) -> TensorPtr {
    x
}

#[op("mine::b")]
fn backward(grad: TensorPtr, _by: bool) -> TensorPtr {
    grad
}

fn main() {}
