//! The command line.

mod apply;
mod browse;
mod call;
mod catalogs;
mod client;
mod describe;
mod doctor;
pub mod exit;
mod full_name;
mod grants;
mod import;
mod jobs;
mod maintain;
pub mod output;
mod people;
pub mod present;
mod recover;
mod trail;
mod undrop;
mod webhooks;

use call::Call;
use clap::{ArgMatches, Command};

/// Why a command stopped, as a sentence for the person who ran it.
pub type Failure = Box<dyn std::error::Error>;

/// `examples` are what follows `nunatak`.
pub fn documented(name: &'static str, about: &'static str, examples: &[&str]) -> Command {
    let examples: String = examples
        .iter()
        .map(|example| format!("\n  nunatak {example}"))
        .collect();
    Command::new(name)
        .about(about)
        .after_help(format!("Examples:{examples}"))
}

pub fn commands() -> impl Iterator<Item = Command> {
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
    clients
        .into_iter()
        .map(|client| client.args(client::arguments()).arg(output::argument()))
}

pub async fn run(name: &str, arguments: &ArgMatches) -> Result<(), Failure> {
    ask_server(name, Call::new(arguments)?).await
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
