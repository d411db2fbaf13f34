//! Nunatak, an Apache Iceberg REST catalog. `docs/architecture.md` is the map of this code.

mod audit;
mod authn;
mod backends;
mod cli;
mod connections;
mod credential_names;
mod data_dir;
mod display;
mod dotted;
mod events;
mod gate;
mod http;
mod idempotency;
mod jobs;
mod keys;
mod operations;
mod overview;
mod policy;
mod routing;
mod sealing;
mod settings;
mod snippets;
mod spark;
mod store;
mod telemetry;
mod toml_file;

/// A request makes many small allocations on whichever thread is free. With glibc's allocator they took a quarter
/// of the server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
