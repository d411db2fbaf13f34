mod access;
mod bodies;
mod client;
mod server;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use access::*;
pub use bodies::*;
pub use client::{Client, Reply};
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

/// Runs `work(0)` to `work(count - 1)` at once.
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
        (0..count)
            .map(spawn)
            .collect::<Vec<_>>()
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

/// One field of each object in an array.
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

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut files: Vec<_> = entries
        .flat_map(|path| {
            if path.is_dir() {
                files_below(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort();
    files
}
