//! One run of a command that is a client of the server.

use clap::{Arg, ArgAction, ArgMatches, Command};
use reqwest::Method;
use serde_json::{Value, json};

use super::Failure;
use super::client::Client;
use super::output::Output;

pub struct Call<'a> {
    /// Such as `create`. Empty if none was given.
    pub verb: &'a str,
    pub arguments: &'a ArgMatches,
    pub client: Client,
    pub output: Output,
}

impl<'a> Call<'a> {
    pub fn new(arguments: &'a ArgMatches) -> Result<Self, Failure> {
        let (verb, arguments) = arguments.subcommand().unwrap_or(("", arguments));
        Ok(Self {
            verb,
            arguments,
            client: Client::new(arguments)?,
            output: Output::of(arguments),
        })
    }

    pub fn optional(&self, name: &str) -> Option<&'a str> {
        self.arguments
            .try_get_one::<String>(name)
            .ok()?
            .map(String::as_str)
    }

    pub fn text(&self, name: &str) -> &'a str {
        self.optional(name).unwrap_or_default()
    }

    pub fn all(&self, name: &str) -> Vec<&'a str> {
        self.arguments
            .get_many::<String>(name)
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect()
    }

    /// Makes a change, and confirms it in `words`, or with the server's reply.
    pub async fn change(
        &self,
        method: Method,
        path: &str,
        body: Value,
        words: String,
    ) -> Result<(), Failure> {
        let reply = self.client.change(method, path, &body).await?;
        self.output.show(
            &if reply.is_null() {
                json!({"done": words})
            } else {
                reply
            },
            &words,
        );
        Ok(())
    }
}

/// A verb that takes these values in order.
pub fn verb(name: &'static str, about: &'static str, values: &[&'static str]) -> Command {
    Command::new(name)
        .about(about)
        .args(values.iter().map(|value| Arg::new(value).required(true)))
}

pub fn option(name: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value_name).help(help)
}

pub fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name)
        .long(name)
        .action(ArgAction::SetTrue)
        .help(help)
}

pub const LIMIT: &str = "limit";

pub fn limit_option() -> Arg {
    option(LIMIT, "COUNT", "How many to show")
        .value_parser(clap::value_parser!(usize))
        .default_value("50")
}
