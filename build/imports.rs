//! Makes the bridge's references to libtorch weak, and lists them for `cpp/libtorch.h`.
//!
//! Under any other torch the loader would stop at the first missing symbol. This way a module loads
//! and gets as far as the version check, which says what to do.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

/// A linker drops a library that has only weak references, so one to each stays as it is.
const ANCHORS: [&str; 4] = [
    "_ZN3c1015GetCPUAllocatorEv",
    "_ZN2at13globalContextEv",
    "_ZN21THManagedMapAllocator11fromDataPtrERKN3c107DataPtrE",
    "_ZN5torch29translate_exception_to_pythonERKNSt15__exception_ptr13exception_ptrE",
];
/// This is thread-local, so it can be neither weak nor listed.
const THREAD_LOCAL: &str = "_ZN3c104impl26raw_local_dispatch_key_setE";
/// libtorch exports copies of some of libstdc++, which is where they can always be had.
const NAMESPACE_STD: [&str; 3] = ["_ZSt", "_ZNSt", "_ZNKSt"];

pub fn weaken(bridge: &Path, libraries: impl Iterator<Item = PathBuf>) -> Result<()> {
    let exported = symbols(binutil("nm")?.args(["--dynamic", "--defined-only"]).args(libraries))?;
    let undefined = symbols(binutil("nm")?.arg("--undefined-only").arg(bridge))?;
    let imports: Vec<_> = undefined
        .intersection(&exported)
        .map(String::as_str)
        .filter(|&name| name != THREAD_LOCAL)
        .filter(|name| !NAMESPACE_STD.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
    let weak = imports.iter().filter(|name| !ANCHORS.contains(name));
    let options = weak.clone().map(|name| format!("--weaken-symbol={name}"));
    run(binutil("objcopy")?.args(options).arg(bridge))?;

    let declarations: String = weak.map(|name| format!(".weak {name}\n")).collect();
    let (count, addresses) = (imports.len(), imports.join(", "));
    let table = format!(
        r#"{declarations}
        .section .note.GNU-stack, "", @progbits
        .section .data.rel.ro, "aw"
        .balign 8
        .globl rtorchptr_import_count, rtorchptr_imports
        .hidden rtorchptr_import_count, rtorchptr_imports
        rtorchptr_import_count: .quad {count}
        rtorchptr_imports: .quad {addresses}
        "#
    );
    let source = bridge.with_file_name("imports.s");
    fs::write(&source, table + "\n")?;
    Ok(cc::Build::new().file(source).try_compile("rtorchptr-imports")?)
}

/// The program of this name that goes with the compiler.
fn binutil(name: &str) -> Result<Command> {
    let mut compiler = cc::Build::new().try_get_compiler()?.to_command();
    Ok(Command::new(run(compiler.arg(format!("-print-prog-name={name}")))?.trim_end()))
}

fn symbols(nm: &mut Command) -> Result<BTreeSet<String>> {
    let lines = run(nm.arg("--portability"))?;
    // A symbol's line starts with its name and a space.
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
