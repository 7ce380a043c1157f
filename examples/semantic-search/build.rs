//! Lets the module find libtorch, whether or not torch has been imported before it.

fn main() {
    println!("cargo::rustc-link-arg={}", std::env::var("DEP_RTORCHPTR_RPATH").unwrap());
}
