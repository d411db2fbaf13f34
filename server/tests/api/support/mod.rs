//! Helpers that all tests share.
//!
//! A [`Site`] is a temporary folder with a database. A [`Server`] is a process of the real binary
//! on a site, and two servers on one site are replicas. A [`Client`] sends requests as one caller,
//! and a [`Reply`] has the methods that assert a status or an error. A server starts with the
//! catalog `default` and its namespace `ns`, which most helpers assume.

mod access;
mod bodies;
mod client;
mod fake_s3;
mod server;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use access::*;
pub use bodies::*;
pub use client::{Client, Reply};
pub use fake_s3::{FakeS3, Fault};
pub use serde_json::{Value, json};
pub use server::{Server, Site};

/// Waits for something that the server does in the background.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs `work(0)` to `work(count - 1)` at once, and returns their results in that order.
pub fn race<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = &std::sync::Barrier::new(count);
    let work = &work;
    std::thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        // All threads must be started before any is joined, since they wait for each other.
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("not a string: {value}"))
}

/// Collects one field of each object in an array.
pub fn each(array: &Value, field: &str) -> Value {
    array
        .as_array()
        .unwrap_or_else(|| panic!("not an array: {array}"))
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

pub fn local_path(location: &Value) -> PathBuf {
    text(location).trim_start_matches("file:").into()
}

/// All files in a folder and its subfolders, sorted. A folder that does not exist has none.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    let mut files = Vec::new();
    for entry in entries.flatten() {
        let path = entry.path();
        if path.is_dir() {
            files.extend(files_below(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}
