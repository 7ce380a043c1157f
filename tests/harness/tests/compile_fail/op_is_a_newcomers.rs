#![allow(unused)]

use rtorchptr::prelude::*;

#[op("mine::a")]
fn indices(x: ReadGuard<usize>) {}

#[op("mine::b")]
fn list(x: &mut [f32]) {}

#[op("mine::c")]
fn handle(x: &mut TensorPtr) {}

#[op("mine::d")]
fn buffer() -> Result<Buffer<f32>> {
    Buffer::zeroed(1)
}

#[op("mine::e", signature = (by = 1., x))]
fn default_first(by: f32, x: &TensorPtr) {}

#[op("mine::f", signature = (by = 1.))]
fn one_left_out(x: &TensorPtr, by: f32) {}

#[op("mine::g", signature = (*all))]
fn many(all: &[TensorPtr]) {}

#[op("mine::h", composite, shape = x)]
fn shaped(x: &TensorPtr) {}

fn reader(mut x: ReadGuard<f32>) {
    x.iter_mut();
}

fn untyped(x: ReadGuard) {
    x.iter();
}

fn main() {}
