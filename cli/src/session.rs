//! The options that every client command takes, and the session that they open.

use std::path::Path;

use clap::Args;
use reqwest::Method;
use serde::Serialize;
use serde_json::Value;

use crate::client::{Client, Login, read_option_file};
use crate::error::{CommandError, Result};
use crate::output::{Output, SHARED_OPTIONS_ORDER};

/// Which server to call, who to log in as, and how to print.
#[derive(Args)]
pub struct SessionArgs {
    /// The server
    #[arg(
        long,
        env = "NUNATAK_URL",
        default_value = "http://127.0.0.1:8181",
        global = true,
        display_order = SHARED_OPTIONS_ORDER
    )]
    url: String,
    /// Who to log in as; not needed with a server that has --no-auth
    #[arg(
        long,
        value_name = "ID:SECRET",
        env = "NUNATAK_CREDENTIAL",
        hide_env_values = true,
        global = true,
        display_order = SHARED_OPTIONS_ORDER
    )]
    credential: Option<String>,
    /// A file that holds that credential
    #[arg(
        long,
        value_name = "FILE",
        env = "NUNATAK_CREDENTIAL_FILE",
        hide_env_values = true,
        global = true,
        display_order = SHARED_OPTIONS_ORDER
    )]
    credential_file: Option<String>,
    /// A file that holds a token to send instead, such as a service account's
    #[arg(
        long,
        value_name = "FILE",
        env = "NUNATAK_TOKEN_FILE",
        hide_env_values = true,
        global = true,
        display_order = SHARED_OPTIONS_ORDER
    )]
    token_file: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl SessionArgs {
    /// Opens a session and logs in.
    pub async fn log_in(&self) -> Result<Session> {
        let session = self.without_login()?;
        session.client.log_in().await?;
        Ok(session)
    }

    /// Opens a session without contacting the server, for commands that expect it may be down.
    pub fn without_login(&self) -> Result<Session> {
        Ok(Session {
            client: Client::new(&self.url, self.login()?)?,
            output: self.output,
        })
    }

    fn login(&self) -> Result<Login> {
        let options = [&self.credential, &self.credential_file, &self.token_file];
        let given = options.map(|text| text.as_deref().map(str::trim).filter(|it| !it.is_empty()));
        match given {
            [None, None, None] => Ok(Login::Anonymous),
            [Some(credential), None, None] => Ok(Login::Credential(credential.into())),
            [None, Some(file), None] => {
                read_option_file("NUNATAK_CREDENTIAL_FILE", Path::new(file)).map(Login::Credential)
            }
            [None, None, Some(file)] => Ok(Login::TokenFile(file.into())),
            _ => Err(CommandError::usage(
                "give only one of NUNATAK_CREDENTIAL, NUNATAK_CREDENTIAL_FILE and \
                 NUNATAK_TOKEN_FILE",
            )),
        }
    }
}

/// What a running command works with.
pub struct Session {
    pub client: Client,
    pub output: Output,
}

/// What `--json` prints for a change whose reply has no body.
#[derive(Serialize)]
struct Done<'a> {
    done: &'a str,
}

impl Session {
    /// Makes a change and prints `confirmation`, or with `--json` the server's reply.
    pub async fn change(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
        confirmation: &str,
    ) -> Result<()> {
        let reply: Option<Value> = self.client.send(method, path, body).await?;
        match reply {
            Some(reply) => self.output.show(&reply, confirmation),
            None => self.confirm(confirmation),
        }
        Ok(())
    }

    /// Says that a change has been made, when the server's replies had no body.
    pub fn confirm(&self, confirmation: &str) {
        self.output.show(&Done { done: confirmation }, confirmation);
    }

    /// Deletes what is at `path`, and confirms it as [`Self::change`] does.
    pub async fn delete(&self, path: &str, confirmation: &str) -> Result<()> {
        self.change(Method::DELETE, path, &(), confirmation).await
    }
}
