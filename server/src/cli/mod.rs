//! The command line.

mod banner;
mod bootstrap;
mod reset_root;
mod serve;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{ArgMatches, Command};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::Settings;

/// Why a command stopped, as a sentence for the person who ran it.
type Failure = Box<dyn std::error::Error>;

fn command() -> Command {
    Command::new("nunatak")
        .version(env!("CARGO_PKG_VERSION"))
        .about("An Apache Iceberg REST catalog")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(Command::new("serve").about("Run the catalog server").args(Settings::arguments()))
        .subcommand(
            Command::new("reset-root")
                .about("Give root a new credential, directly in the database")
                .args(Settings::arguments()),
        )
}

pub fn run() -> ExitCode {
    match dispatch(&command().get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("nunatak: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(matches: &ArgMatches) -> Result<(), Failure> {
    // Chosen here, because rustls cannot choose if a dependency ever brings a second provider.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
    let runtime = tokio::runtime::Runtime::new()?;
    let (command, arguments) = matches.subcommand().ok_or("no command given; see --help")?;
    let settings = Settings::load(arguments)?;
    start_logging(settings.log_level);
    match command {
        "serve" => runtime.block_on(serve::serve(settings)),
        "reset-root" => runtime.block_on(reset_root::reset_root(settings)),
        _ => Err("unknown command; see --help".into()),
    }
}

/// Only our own crates log. Libraries may quote URLs and headers, which can hold secrets.
fn start_logging(level: LevelFilter) {
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("nunatak", level)).init();
}
