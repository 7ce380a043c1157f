//! Compiles the C++ peer against the torch that rtorchptr found.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    println!("cargo::rerun-if-changed=src/peer.cc");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", var("DEP_RTORCHPTR_LIB")?);
    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").define("NDEBUG", None).file("src/peer.cc");
    build.flag("-isystem").flag(var("DEP_RTORCHPTR_INCLUDE")?).compile("peer");
    Ok(())
}
