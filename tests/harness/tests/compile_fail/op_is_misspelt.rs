#![allow(unused)]

use rtorchptr::op;

#[op("scale")]
fn no_namespace() {}

#[op("mine::two words")]
fn no_identifier() {}

#[op("aten::add")]
fn torchs_own() {}

#[op("mine::a", devices = "cpu")]
fn unknown_option() {}

#[op("mine::b", backward = other(grad, y) -> x)]
fn unknown_source(x: rtorchptr::TensorPtr) {}

#[op("mine::c")]
fn generic<T>(x: T) {}

#[op("mine::d")]
async fn awaited() {}

#[op("mine::e")]
fn with_the_gil(py: pyo3::Python<'_>) {}

fn main() {}
