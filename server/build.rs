//! Lays the binary out so that a start reads little of it. What a start reads stays resident, and is
//! most of the memory of an idle server.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The functions that a start runs, as `bench/start_functions.py` lists them. A name that is out of
/// date matches nothing, so an old list costs only memory.
const START_FUNCTIONS: &str = include_str!("start-functions.txt");

const FIRST_GLIBC_THAT_CAN: (u32, u32) = (2, 36);

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn glibc_version() -> Option<(u32, u32)> {
    let answer = String::from_utf8(
        Command::new("getconf")
            .arg("GNU_LIBC_VERSION")
            .output()
            .ok()?
            .stdout,
    )
    .ok()?;
    let mut numbers = answer
        .trim()
        .strip_prefix("glibc ")?
        .split('.')
        .map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Unpacked, the relocations take 3 MB.
fn pack_relocations() {
    let is_for_this_machine = env::var("TARGET") == env::var("HOST");
    if is_for_this_machine && glibc_version().is_some_and(|version| version >= FIRST_GLIBC_THAT_CAN)
    {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// lld and GNU ld can read the script, but mold and gold cannot. There are many ways to choose a
/// linker, so this links an empty program as Cargo would.
fn can_link_with(argument: &str, folder: &Path) -> io::Result<bool> {
    let source = folder.join("empty.rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).arg("--out-dir").arg(folder);
    rustc.arg(format!("--target={}", variable("TARGET")));
    rustc.arg(format!("-Clink-arg={argument}"));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    Ok(rustc.output()?.status.success())
}

/// Linux maps 64 KB or more around each page that is read. Spread over the whole binary, the 4 MB of
/// code that a start runs would keep 20 MB resident.
fn gather_start_functions() -> io::Result<()> {
    let listed: String = START_FUNCTIONS
        .lines()
        .map(|name| format!(".text.{name}*\n"))
        .collect();
    // A start runs many small parts of the standard library, whose names begin with `_R`, of the code
    // that the compiler has marked as cold, of SQLite and of the allocator. So those go in whole.
    let script = format!(
        "SECTIONS {{ .text.start : {{
            *({listed} .text.main .text.startup* .text._R* .text.unlikely.*)
            *libsqlite3_sys*:*(.text .text.*)
            *mimalloc*:*(.text .text.*)
        }} }} INSERT BEFORE .text;"
    );
    let folder = PathBuf::from(variable("OUT_DIR"));
    let path = folder.join("start.ld");
    fs::write(&path, script)?;
    let argument = format!("-T{}", path.display());
    if can_link_with(&argument, &folder)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    pack_relocations();
    if variable("PROFILE") == "release" && variable("TARGET").ends_with("-linux-gnu") {
        gather_start_functions()?;
    }
    Ok(())
}
