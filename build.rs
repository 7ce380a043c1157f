//! Finds torch, compiles the bridge against its headers and links its libraries.

use std::collections::BTreeSet;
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
        weaken_imports(&bridge, libraries.iter().map(|name| lib.join(format!("lib{name}.so"))))?;
    }

    println!("cargo::rustc-link-search=native={}", lib.display());
    for name in libraries {
        println!("cargo::rustc-link-lib={name}");
    }
    // For our tests and examples. The Python package finds libtorch by importing torch first.
    if variable("PYO3_BUILD_EXTENSION_MODULE").is_none() {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
    }
    println!("cargo::metadata=include={}", include.display());
    // For an extension in site-packages, and for whatever stays where it was built.
    println!("cargo::metadata=rpath=-Wl,-rpath,$ORIGIN/../torch/lib:{}", lib.display());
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
    let mut bridges = vec![
        "interpreter",
        "stream_hooks",
        "stream",
        "device_copy",
        "dlpack",
        "variable",
        "ivalue",
        "generator",
        "tensor",
        "storage",
        "memory",
        "allocator",
        "data_ptr",
        "counted",
        "device",
        "libtorch",
    ];
    if cfg!(feature = "python") {
        bridges.push("python");
    }
    let files: Vec<_> = bridges.iter().map(|name| format!("src/ffi/{name}.rs")).collect();
    for path in files.iter().map(String::as_str).chain(["cpp"]) {
        println!("cargo::rerun-if-changed={path}");
    }
    let mut build = cxx_build::bridges(files);
    if cfg!(feature = "python") {
        build.define("RTORCHPTR_PYTHON", None);
    }
    // libtorch's inline functions must be compiled as they were in libtorch: without debug checks.
    build.std("c++20").define("NDEBUG", None).flag("-fvisibility=hidden");
    build.flag("-isystem").flag(include);

    // Parsing torch's headers is most of the work, so do it once for all the files.
    let header = PathBuf::from(env::var("OUT_DIR")?).join("precompiled.h");
    let precompiled = header.with_extension("h.gch");
    fs::copy("cpp/precompiled.h", &header)?;
    let mut compiler = build.try_get_compiler()?.to_command();
    if !compiler
        .args(["-x", "c++-header"])
        .arg(&header)
        .arg("-o")
        .arg(&precompiled)
        .status()?
        .success()
    {
        return Err("could not compile torch's headers. A C++20 compiler is needed".into());
    }
    build.flag("-include").flag(&header).try_compile("rtorchptr-bridge")?;
    fs::remove_file(precompiled)?;
    Ok(header.with_file_name("librtorchptr-bridge.a"))
}

/// Makes the bridge's references to libtorch weak, and lists them for `cpp/libtorch.h`.
///
/// Under any other torch the loader would stop at the first missing symbol. This way a module loads
/// and gets as far as the version check, which says what to do.
fn weaken_imports(bridge: &Path, libraries: impl Iterator<Item = PathBuf>) -> Result<()> {
    /// A linker drops a library that has only weak references, so one to each stays as it is.
    const ANCHORS: [&str; 4] = [
        "_ZN3c1015GetCPUAllocatorEv",
        "_ZN2at13globalContextEv",
        "_ZN21THManagedMapAllocator11fromDataPtrERKN3c107DataPtrE",
        "_ZN5torch29translate_exception_to_pythonERKNSt15__exception_ptr13exception_ptrE",
    ];
    /// This is thread-local, so it can be neither weak nor listed.
    const THREAD_LOCAL: &str = "_ZN3c104impl26raw_local_dispatch_key_setE";

    let exported = symbols(binutil("nm")?.args(["--dynamic", "--defined-only"]).args(libraries))?;
    let mut imports = &symbols(binutil("nm")?.arg("--undefined-only").arg(bridge))? & &exported;
    imports.remove(THREAD_LOCAL);
    let weak = imports.iter().filter(|name| !ANCHORS.contains(&name.as_str()));
    let mut list = String::from(".section .note.GNU-stack, \"\", @progbits\n");
    let mut objcopy = binutil("objcopy")?;
    for name in weak {
        objcopy.arg(format!("--weaken-symbol={name}"));
        list += &format!(".weak {name}\n");
    }
    run(objcopy.arg(bridge))?;

    list += ".section .data.rel.ro, \"aw\"\n.balign 8\n";
    let (count, addresses) = (imports.len().to_string(), Vec::from_iter(imports).join(", "));
    for (name, words) in [("rtorchptr_import_count", count), ("rtorchptr_imports", addresses)] {
        list += &format!(".globl {name}\n.hidden {name}\n{name}: .quad {words}\n");
    }
    let source = bridge.with_file_name("imports.s");
    fs::write(&source, list)?;
    Ok(cc::Build::new().file(source).try_compile("rtorchptr-imports")?)
}

/// The program of this name that goes with the compiler.
fn binutil(name: &str) -> Result<Command> {
    let mut compiler = cc::Build::new().try_get_compiler()?.to_command();
    Ok(Command::new(run(compiler.arg(format!("-print-prog-name={name}")))?.trim_end()))
}

fn symbols(nm: &mut Command) -> Result<BTreeSet<String>> {
    let lines = run(nm.arg("--portability"))?;
    // Each line is a name, then its kind. A line with no space names a file.
    Ok(lines.lines().filter_map(|line| Some(line.split_once(' ')?.0.into())).collect())
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("could not run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
