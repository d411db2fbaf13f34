//! The command line.

mod apply;
mod banner;
mod bootstrap;
mod browse;
mod call;
mod catalogs;
mod client;
mod copy_database;
mod describe;
mod doctor;
mod exit;
mod full_name;
mod grants;
mod import;
mod jobs;
mod maintain;
mod output;
mod people;
mod recover;
mod reset_root;
mod serve;
mod trail;
mod undrop;
mod webhooks;

use std::process::ExitCode;

use call::Call;
use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use output::Output;

use crate::settings::Settings;
use crate::{display, telemetry};

/// Why a command stopped, as a sentence for the person who ran it.
type Failure = Box<dyn std::error::Error>;

const SHELL: &str = "shell";

/// `examples` are what follows `nunatak`.
fn documented(name: &'static str, about: &'static str, examples: &[&str]) -> Command {
    let examples: String = examples
        .iter()
        .map(|example| format!("\n  nunatak {example}"))
        .collect();
    Command::new(name)
        .about(about)
        .after_help(format!("Examples:{examples}"))
}

fn command() -> Command {
    let clients = [
        browse::ls_command(),
        browse::search_command(),
        describe::describe_command(),
        describe::history_command(),
        catalogs::command(),
        people::principals_command(),
        people::roles_command(),
        grants::command(),
        maintain::command(),
        jobs::command(),
        undrop::command(),
        import::command(),
        recover::command(),
        apply::command(),
        trail::audit_command(),
        trail::events_command(),
        webhooks::command(),
        doctor::command(),
        documented(
            "health",
            "Succeed if the server is ready",
            &["health --url http://catalog:8181"],
        ),
    ];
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
        .subcommands(clients.map(|client| client.args(client::arguments()).arg(output::argument())))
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

pub fn run() -> ExitCode {
    match dispatch(&command().get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("nunatak: {}", display::printable(&failure.to_string()));
            exit::code_of(failure.as_ref())
        }
    }
}

fn dispatch(matches: &ArgMatches) -> Result<(), Failure> {
    // Chosen here, because rustls cannot choose if a dependency ever brings a second provider.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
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
        _ => runtime.block_on(ask_server(name, Call::new(arguments)?)),
    }
}

async fn ask_server(name: &str, mut call: Call<'_>) -> Result<(), Failure> {
    // These see to their own login, since the server may not be up.
    match name {
        "apply" => return apply::apply(call).await,
        "doctor" => return doctor::doctor(call).await,
        "health" => return doctor::health(&call).await,
        _ => call.client.log_in().await?,
    }
    match name {
        "ls" => browse::ls(&call).await,
        "search" => browse::search(&call).await,
        "describe" => describe::describe(&call).await,
        "history" => describe::history(&call).await,
        "catalogs" => catalogs::run(&call).await,
        "principals" => people::principals(&call).await,
        "roles" => people::roles(&call).await,
        "grants" => grants::run(&call).await,
        "maintain" => maintain::maintain(call).await,
        "jobs" => jobs::run(&call).await,
        "undrop" => undrop::undrop(&call).await,
        "import" => import::import(call).await,
        "recover" => recover::recover(call).await,
        "audit" => trail::audit(&call).await,
        "events" => trail::events(call).await,
        "webhooks" => webhooks::run(&call).await,
        _ => Err("unknown command; see --help".into()),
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
