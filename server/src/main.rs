//! The `nunatak` binary: an Apache Iceberg REST catalog server, and its command line.
//!
//! This crate speaks HTTP and reads the settings. It decides nothing about catalogs or access:
//! each handler decodes a request, calls one operation of `nunatak_service`, and encodes the
//! result.
//!
//! - `http` holds what all routes share: the listener, the middleware, and the extractors.
//! - `api` holds the Iceberg and management routes, and `console` the web pages.
//! - `router` joins them, and `serve` starts and stops the whole.
//!
//! `docs/architecture.md` is the map of all the crates.

mod api;
mod commands;
mod console;
mod http;
mod process;
mod router;
mod serve;
mod settings;
mod telemetry;

use std::process::ExitCode;

use nunatak_text::display;

/// A request makes many small allocations on whichever thread is free. With glibc's allocator they
/// took a quarter of the server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Our dependencies link two cryptography providers, so rustls cannot choose one by itself. The
    // call fails only if one has been chosen already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match commands::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("nunatak: {}", display::printable(&failure.to_string()));
            ExitCode::from(failure.exit_code())
        }
    }
}
