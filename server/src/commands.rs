//! The whole command line: the commands that run in this process, and those of `nunatak_cli`, which
//! call a running server. The doc comments on [`Command`] are the text of `--help`.

use clap::{Args, CommandFactory, Parser};
use clap_complete::Shell;
use nunatak_cli::{CommandError, EXIT_CODES_HELP, Failure, examples, output};

use crate::serve::copy_database::{self, CopyDatabaseArgs};
use crate::serve::reset_root::{self, ResetRootArgs};
use crate::settings::{Settings, SettingsArgs};
use crate::telemetry::traces::Exporter;
use crate::{serve, telemetry};

const PROGRAM: &str = "nunatak";

/// An Apache Iceberg REST catalog
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = EXIT_CODES_HELP)]
enum Command {
    /// Run the catalog server
    Serve(ServeArgs),
    #[command(flatten)]
    Client(nunatak_cli::Command),
    /// Copy a stopped server's SQLite database to PostgreSQL
    CopyDatabase(CopyDatabaseArgs),
    /// Give root a new credential, directly in the database
    ResetRoot(ResetRootArgs),
    /// Print completions for a shell
    Completions(CompletionsArgs),
}

#[derive(Args)]
#[command(after_help = examples(&["serve", "serve --listen 0.0.0.0:8181 --config nunatak.toml"]))]
struct ServeArgs {
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Args)]
#[command(after_help = examples(&[
    "completions bash > ~/.local/share/bash-completion/completions/nunatak",
]))]
struct CompletionsArgs {
    #[arg(value_name = "shell")]
    shell: Shell,
}

/// Parses the process's arguments, and runs the command that they name. For `--help`, `--version`
/// and wrong usage, clap prints the answer and exits.
pub fn run() -> Result<(), CommandError> {
    let command = Command::parse();
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::from)?;
    match command {
        Command::Serve(args) => {
            let (settings, _exporter) = load_and_start_logging(&args.settings)?;
            runtime.block_on(serve::serve(settings))?;
        }
        Command::Client(command) => runtime.block_on(command.run())?,
        Command::CopyDatabase(args) => {
            let (settings, _exporter) = load_and_start_logging(&args.settings)?;
            runtime.block_on(copy_database::run(&args, &settings))?;
        }
        Command::ResetRoot(args) => {
            let (settings, _exporter) = load_and_start_logging(&args.settings)?;
            runtime.block_on(reset_root::run(&args, &settings))?;
        }
        Command::Completions(args) => print_completions(args.shell)?,
    }
    Ok(())
}

/// Loads the settings, and starts to log as they say.
fn load_and_start_logging(
    args: &SettingsArgs,
) -> Result<(Settings, Option<Exporter>), CommandError> {
    let settings = Settings::load(args).map_err(CommandError::Failed)?;
    let exporter = telemetry::start(&settings).map_err(CommandError::Failed)?;
    Ok((settings, exporter))
}

fn print_completions(shell: Shell) -> Result<(), Failure> {
    // The script goes through a buffer, because the generator panics if nobody reads its output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), PROGRAM, &mut script);
    output::print(&String::from_utf8(script)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use super::Command;

    #[test]
    fn every_command_has_examples_and_they_parse() {
        Command::command().debug_assert();
        for command in Command::command().get_subcommands() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.lines().count() > 1, "{command}");
            for example in help.lines().skip(1) {
                let words = shlex::split(example).unwrap().into_iter();
                let words = words.take_while(|word| word != "|" && word != ">");
                let matches = Command::command()
                    .try_get_matches_from(words)
                    .unwrap_or_else(|error| panic!("{example}: {error}"));
                assert_eq!(matches.subcommand_name(), Some(command.get_name()));
                assert!(Command::from_arg_matches(&matches).is_ok(), "{example}");
            }
        }
    }
}
