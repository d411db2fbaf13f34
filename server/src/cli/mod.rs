//! The command line.

mod apply;
mod banner;
mod bootstrap;
mod client;
mod copy_database;
mod full_name;
mod import;
mod maintain;
mod reset_root;
mod serve;
mod undrop;

use std::process::ExitCode;

use clap::{ArgMatches, Command};

use crate::settings::Settings;
use crate::telemetry;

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
            Command::new("apply")
                .about("Make the catalogs, roles and grants that a file declares")
                .args(apply::arguments()),
        )
        .subcommand(
            Command::new("import")
                .about("Adopt another catalog's tables into a managed one, without copying a file")
                .args(import::arguments()),
        )
        .subcommand(
            Command::new("maintain")
                .about(
                    "Compact a table's files or manifests, expire its snapshots, or remove its orphan files",
                )
                .args(maintain::arguments()),
        )
        .subcommand(
            Command::new("undrop")
                .about("Restore a dropped table or view, with its grants")
                .args(undrop::arguments()),
        )
        .subcommand(
            Command::new("health").about("Succeed if the server is ready").arg(client::url_argument()),
        )
        .subcommand(
            Command::new("copy-database")
                .about("Copy a stopped server's SQLite database to PostgreSQL")
                .arg(copy_database::argument())
                .args(Settings::arguments()),
        )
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
    let settings = || {
        Settings::load(arguments)
            .inspect(|settings| telemetry::start_logging(settings.log_level, settings.log_format))
    };
    match command {
        "serve" => runtime.block_on(serve::serve(settings()?)),
        "apply" => runtime.block_on(apply::apply(arguments)),
        "import" => runtime.block_on(import::import(arguments)),
        "maintain" => runtime.block_on(maintain::maintain(arguments)),
        "undrop" => runtime.block_on(undrop::undrop(arguments)),
        "health" => runtime.block_on(client::Client::new(arguments)?.check_ready()),
        "copy-database" => runtime.block_on(copy_database::copy_database(settings()?, arguments)),
        "reset-root" => runtime.block_on(reset_root::reset_root(settings()?)),
        _ => Err("unknown command; see --help".into()),
    }
}
