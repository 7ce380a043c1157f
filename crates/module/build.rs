//! Refuses a free-threaded Python when the package is installed, and not only when it is imported.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if pyo3_build_config::get().target_abi().kind().is_free_threaded() {
        println!(
            "cargo::error=rtorchptr does not support free-threaded Python. Use a build with the GIL"
        );
    }
}
