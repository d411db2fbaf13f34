//! Nunatak, an Apache Iceberg REST catalog. `docs/architecture.md` is the map of this code.

mod audit;
mod authn;
mod backends;
mod cli;
mod connections;
mod credential_names;
mod data_dir;
mod gate;
mod http;
mod jobs;
mod keys;
mod operations;
mod routing;
mod sealing;
mod settings;
mod store;
mod telemetry;
mod toml_file;

fn main() -> std::process::ExitCode {
    cli::run()
}
