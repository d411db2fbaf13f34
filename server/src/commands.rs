//! The command line: the commands that run here, and those of `nunatak_cli` that call a server.

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use nunatak_cli::output::{self, Output};
use nunatak_cli::{Failure, documented, exit};

use crate::serve::{self, copy_database, reset_root};
use crate::settings::Settings;
use crate::telemetry;

const SHELL: &str = "shell";

pub fn command() -> Command {
    let on_the_database = [copy_database::command(), reset_root::command()];
    let serve = documented(
        "serve",
        "Run the catalog server",
        &["serve", "serve --listen 0.0.0.0:8181 --config nunatak.toml"],
    );
    let completions = documented(
        "completions",
        "Print completions for a shell",
        &["completions bash > ~/.local/share/bash-completion/completions/nunatak"],
    );
    Command::new("nunatak")
        .version(env!("CARGO_PKG_VERSION"))
        .about("An Apache Iceberg REST catalog")
        .after_help(exit::HELP)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(serve.args(Settings::arguments()))
        .subcommands(nunatak_cli::commands())
        .subcommands(
            on_the_database
                .map(|command| command.arg(output::argument()).args(Settings::arguments())),
        )
        .subcommand(
            completions.arg(
                Arg::new(SHELL)
                    .required(true)
                    .value_parser(value_parser!(Shell)),
            ),
        )
}

pub fn dispatch(matches: &ArgMatches) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new()?;
    let (name, arguments) = matches.subcommand().ok_or("no command given; see --help")?;
    let settings = || {
        Settings::load(arguments)
            .inspect(|settings| telemetry::start_logging(settings.log_level, settings.log_format))
    };
    match name {
        "serve" => runtime.block_on(serve::serve(settings()?)),
        "copy-database" => runtime.block_on(copy_database::copy_database(settings()?, arguments)),
        "reset-root" => {
            runtime.block_on(reset_root::reset_root(settings()?, Output::of(arguments)))
        }
        "completions" => {
            let shell = *arguments.get_one::<Shell>(SHELL).ok_or("no shell given")?;
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "nunatak", &mut script);
            output::print(&String::from_utf8(script)?);
            Ok(())
        }
        _ => runtime.block_on(nunatak_cli::run(name, arguments)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_examples_and_they_parse() {
        super::command().debug_assert();
        for command in super::command().get_subcommands() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.lines().count() > 1, "{command}");
            for example in help.lines().skip(1) {
                let words = example
                    .split_whitespace()
                    .take_while(|word| !["|", ">"].contains(word));
                let parsed = super::command()
                    .try_get_matches_from(words)
                    .map_err(|error| format!("{example}: {error}"));
                assert_eq!(parsed.unwrap().subcommand_name(), Some(command.get_name()));
            }
        }
    }
}
