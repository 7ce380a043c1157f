//! Compiles the test device against the torch that rtorchptr found.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-changed=src/device.cc");
    println!("cargo::rustc-link-arg={}", var("DEP_RTORCHPTR_RPATH")?);
    if !cfg!(feature = "device") {
        return Ok(());
    }
    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").define("NDEBUG", None).file("src/device.cc");
    build.flag("-isystem").flag(var("DEP_RTORCHPTR_INCLUDE")?).compile("device");
    Ok(())
}
