//! Packs the binary's relocations where the C library can read that form. Unpacked they take 3 MB, which every
//! start would read and then keep resident.

use std::env;
use std::process::Command;

const FIRST_GLIBC_THAT_CAN: (u32, u32) = (2, 36);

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

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_for_this_machine = env::var("TARGET") == env::var("HOST");
    if is_for_this_machine && glibc_version().is_some_and(|version| version >= FIRST_GLIBC_THAT_CAN)
    {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
