//! Finds torch, compiles the bridge against its headers and links its libraries.

#[path = "build/imports.rs"]
mod imports;
#[path = "build/one_bridge.rs"]
mod one_bridge;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const OLDEST_MINOR: u32 = 11;
const NEWEST_MINOR: u32 = 16;

fn main() -> ExitCode {
    let Err(error) = build() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn build() -> Result<()> {
    let target = env::var("TARGET")?;
    if !target.ends_with("-linux-gnu") || env::var("CARGO_CFG_TARGET_POINTER_WIDTH")? != "64" {
        return Err(format!("rtorchptr supports 64-bit Linux with glibc only, not {target}").into());
    }
    let torch = find_torch()?;
    let include = variable("LIBTORCH_INCLUDE").unwrap_or(torch.clone()).join("include");
    let lib = variable("LIBTORCH_LIB").unwrap_or(torch).join("lib");
    println!("cargo::rustc-env=RTORCHPTR_TORCH_VERSION={}", version(&include)?);

    let python = cfg!(feature = "python").then_some("torch_python");
    let libraries: Vec<_> = python.into_iter().chain(["shm", "torch_cpu", "c10"]).collect();
    // Linting and documenting link nothing.
    if variable("RTORCHPTR_CHECK_ONLY").is_none() {
        let bridge = compile(&include)?;
        imports::weaken(&bridge, libraries.iter().map(|name| lib.join(format!("lib{name}.so"))))?;
    }

    println!("cargo::rustc-link-search=native={}", lib.display());
    for name in libraries {
        println!("cargo::rustc-link-lib={name}");
    }
    // For our tests and examples. The Python package finds libtorch by importing torch first.
    let is_extension = variable("PYO3_BUILD_EXTENSION_MODULE").is_some();
    if !is_extension {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
    }
    println!("cargo::metadata=include={}", include.display());
    // An extension goes to other environments, so it may only find the torch that is beside it.
    let mut rpath = ["", "../", "../../"].map(|up| format!("$ORIGIN/{up}torch/lib")).to_vec();
    rpath.extend((!is_extension).then(|| lib.display().to_string()));
    println!("cargo::metadata=rpath=-Wl,-rpath,{}", rpath.join(":"));
    println!("cargo::metadata=lib={}", lib.display());
    Ok(())
}

fn variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).map(PathBuf::from)
}

/// The folder that holds torch's `include` and `lib`.
fn find_torch() -> Result<PathBuf> {
    if let Some(lib) = variable("DEP_TCH_LIBTORCH_LIB") {
        return Ok(lib.parent().ok_or("torch-sys named no libtorch folder")?.into());
    }
    if let (None, Some(torch)) = (variable("LIBTORCH_USE_PYTORCH"), variable("LIBTORCH")) {
        return Ok(torch);
    }
    let python = variable("PYO3_PYTHON").unwrap_or("python3".into());
    let script = "import importlib.util as u; print(u.find_spec('torch').origin, end='')";
    match Command::new(&python).args(["-c", script]).output() {
        Ok(output) if output.status.success() => {
            Ok(PathBuf::from(String::from_utf8(output.stdout)?).with_file_name(""))
        }
        _ => Err(format!(
            "{} has no torch. Activate an environment that has it, or set LIBTORCH to a libtorch \
             folder.",
            python.display()
        )
        .into()),
    }
}

fn version(include: &Path) -> Result<String> {
    let folder = include.join("torch/headeronly");
    // The folder and not the file: installers keep a file's old time stamp.
    println!("cargo::rerun-if-changed={}", folder.display());
    let unsupported = |found: &str| {
        let place = include.display();
        format!("rtorchptr needs torch 2.{OLDEST_MINOR} to 2.{NEWEST_MINOR}; {place} has {found}")
    };
    let header = fs::read_to_string(folder.join("version.h"))
        .map_err(|_| unsupported("an older one, or none"))?;
    let [major, minor, patch] = ["MAJOR", "MINOR", "PATCH"].map(|part| {
        let prefix = format!("#define TORCH_VERSION_{part} ");
        header.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).unwrap_or(0u32)
    });
    let version = format!("{major}.{minor}.{patch}");
    match (major, minor) {
        (2, OLDEST_MINOR..=NEWEST_MINOR) => Ok(version),
        _ => Err(unsupported(&version).into()),
    }
}

/// Returns the archive.
fn compile(include: &Path) -> Result<PathBuf> {
    println!("cargo::rerun-if-changed=src/ffi");
    println!("cargo::rerun-if-changed=cpp");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let joined = out.join("bridge.rs");
    fs::write(&joined, one_bridge::join("src/ffi")?)?;
    let mut build = cxx_build::bridge(joined);
    if cfg!(feature = "python") {
        build.define("RTORCHPTR_PYTHON", None);
    }
    // libtorch's inline functions must be compiled as they were in libtorch: without debug checks.
    build.std("c++20").define("NDEBUG", None).flag("-fvisibility=hidden");
    // `objcopy` cannot weaken a symbol in code that is left for the linker to compile.
    build.flag("-fno-lto");
    build.include("cpp/stand_ins").flag("-isystem").flag(include);
    // torch's checks name their file, which would put the builder's folders in the library.
    for folder in [include, &out] {
        build.flag(format!("-fmacro-prefix-map={}=.", folder.display()));
    }
    build.try_compile("rtorchptr-bridge")?;
    Ok(out.join("librtorchptr-bridge.a"))
}
