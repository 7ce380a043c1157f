//! Compiles the C++ peers against the torch that rtorchptr found.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    let files = ["src/operators.cc", "src/peer.cc"];
    files.iter().for_each(|file| println!("cargo::rerun-if-changed={file}"));
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", var("DEP_RTORCHPTR_LIB")?);
    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").define("NDEBUG", None).files(files);
    build.flag("-isystem").flag(var("DEP_RTORCHPTR_INCLUDE")?).compile("peer");
    Ok(())
}
