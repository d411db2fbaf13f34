//! Makes the changes of one `apply`, or of one import from Polaris, or only lists them, and reports
//! them.

use std::collections::BTreeMap;

use nunatak_api_spec::management::{ClientCredentials, WhoAmI};
use nunatak_text::display::one_line;
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::state;
use crate::client::Client;
use crate::error::{CommandError, Result};
use crate::output::{self, Output};
use crate::reply::Reply;
use crate::session::Session;

#[derive(Clone, Copy)]
pub struct Mode {
    pub is_dry: bool,
    pub prunes: bool,
}

/// A verb in the two forms that reports need.
#[derive(Clone, Copy)]
pub struct Verb {
    plain: &'static str,
    past: &'static str,
}

const fn verb(plain: &'static str, past: &'static str) -> Verb {
    Verb { plain, past }
}

pub const ATTACH: Verb = verb("attach", "Attached");
pub const CREATE: Verb = verb("create", "Created");
pub const DELETE: Verb = verb("delete", "Deleted");
pub const DETACH: Verb = verb("detach", "Detached");
pub const END: Verb = verb("end", "Ended");
pub const GIVE: Verb = verb("give", "Gave");
pub const GRANT: Verb = verb("grant", "Granted");
pub const IMPORT: Verb = verb("import", "Imported");
pub const LIFT: Verb = verb("lift", "Lifted");
pub const REVOKE: Verb = verb("revoke", "Revoked");
pub const SET: Verb = verb("set", "Set");
pub const TAKE: Verb = verb("take", "Took");
pub const UPDATE: Verb = verb("update", "Updated");

/// One request that changes something, with the words for it. It has no `Debug`, because its body
/// can hold a secret.
pub struct Change {
    verb: Verb,
    /// The rest of the sentence, after the verb.
    what: String,
    /// What a dry run prints below the sentence.
    details: Vec<String>,
    method: Method,
    path: String,
    body: Value,
}

impl Change {
    pub fn new(verb: Verb, what: String, method: Method, path: String) -> Self {
        Self {
            verb,
            what,
            details: Vec::new(),
            method,
            path,
            body: Value::Null,
        }
    }

    pub fn sending(self, body: &impl Serialize) -> Self {
        let body = serde_json::json!(body);
        Self { body, ..self }
    }

    pub fn with_details(self, details: Vec<String>) -> Self {
        Self { details, ..self }
    }

    /// The sentence without a subject or a tense, such as `create catalog sales`.
    fn phrase(&self) -> String {
        format!("{} {}", self.verb.plain, self.what)
    }
}

/// Says how one setting differs, for a change's details. An empty text stands for no value.
pub fn difference(label: &str, old: &str, new: &str) -> Option<String> {
    match (old, new) {
        _ if old == new => None,
        ("", _) => Some(format!("{label} set to {new}")),
        (_, "") => Some(format!("{label} removed, which was {old}")),
        _ => Some(format!("{label} changed from {old} to {new}")),
    }
}

/// What `apply --json` prints. Each list holds the sentences that it otherwise prints.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// The changes that were made, or in a dry run would be.
    changes: Vec<String>,
    /// For some of those, what exactly differs.
    details: BTreeMap<String, Vec<String>>,
    /// The removals that were left out because `--prune` was not given.
    undeclared: Vec<String>,
    /// The removals that were left out because they would take from the caller's own access.
    kept: Vec<String>,
    /// The changes that wait for a table, a view, a namespace or a policy.
    pending: Vec<String>,
    remarks: Vec<String>,
    /// What an import cannot carry over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    not_carried: Vec<String>,
    /// What an import has tried in vain, before it went on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed: Vec<String>,
    /// Why the run has stopped early, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// The credentials that the server has generated, by the name of the principal.
    credentials: BTreeMap<String, Reply<ClientCredentials>>,
    /// The signing secrets that the server has generated, by the name of the webhook.
    signing_secrets: BTreeMap<String, String>,
}

pub struct Run {
    pub client: Client,
    pub caller: WhoAmI,
    mode: Mode,
    pub output: Output,
    report: Report,
    /// The catalogs that a dry run would have created.
    foreseen_catalogs: Vec<String>,
}

impl Run {
    pub async fn start(Session { client, output }: Session, mode: Mode) -> Result<Self> {
        Ok(Self {
            caller: state::caller(&client).await?,
            client,
            mode,
            output,
            report: Report::default(),
            foreseen_catalogs: Vec::new(),
        })
    }

    pub fn prunes(&self) -> bool {
        self.mode.prunes
    }

    pub fn note_new_catalog(&mut self, name: &str) {
        if self.mode.is_dry {
            self.foreseen_catalogs.push(name.into());
        }
    }

    /// Whether a dry run would have created a catalog that something refers to. The server cannot
    /// be asked about an update of that thing, but it would certainly be a change.
    pub fn only_foresees(&self, refers_to: impl Fn(&str) -> bool) -> bool {
        self.foreseen_catalogs.iter().any(|name| refers_to(name))
    }

    /// Whether the caller holds this principal role.
    pub fn caller_holds(&self, role: &String) -> bool {
        self.caller.principal_roles.contains(role)
    }

    pub async fn make(&mut self, change: Change) -> Result<()> {
        self.make_and_read::<Value>(change).await?;
        Ok(())
    }

    /// Makes a change and returns the server's reply. A dry run returns `None`.
    pub async fn make_and_read<T: DeserializeOwned>(
        &mut self,
        change: Change,
    ) -> Result<Option<T>> {
        let mut reply = None;
        let sentence = if self.mode.is_dry {
            format!("Would {}", change.phrase())
        } else {
            let method = change.method.clone();
            reply = Some(self.client.send(method, &change.path, &change.body).await?);
            format!("{} {}", change.verb.past, change.what)
        };
        self.output.text(&sentence);
        if self.mode.is_dry {
            for detail in &change.details {
                self.output.text(format!("  {detail}"));
            }
        }
        if !change.details.is_empty() {
            self.report.details.insert(sentence.clone(), change.details);
        }
        self.report.changes.push(sentence);
        Ok(reply)
    }

    /// Makes a change, and goes on if the server refuses it. Returns whether it was made.
    pub async fn attempt(&mut self, change: Change) -> Result<bool> {
        let phrase = change.phrase();
        match self.make(change).await {
            Ok(()) => Ok(true),
            Err(error) => self.fail(&phrase, error).map(|()| false),
        }
    }

    /// Notes a failure that concerns only `what`, and fails the run at its end. An error after which
    /// nothing else can work is returned instead.
    pub fn fail(&mut self, what: &str, error: CommandError) -> Result<()> {
        if error.is_fatal() {
            return Err(error);
        }
        self.report.failed.push(format!("{what}: {error}"));
        Ok(())
    }

    /// Notes something that cannot be carried over.
    pub fn leave(&mut self, what: &str, reason: &str) {
        self.report.not_carried.push(format!("{what}: {reason}"));
    }

    /// Reports a change that is no single request.
    pub fn record(&mut self, sentence: String) {
        self.output.text(&sentence);
        self.record_shown(sentence);
    }

    /// Like [`Self::record`], for a change that has been printed already.
    pub fn record_shown(&mut self, sentence: String) {
        self.report.changes.push(sentence);
    }

    /// Removes something that the file lacks if the run prunes, and otherwise only reports it. What
    /// the caller's own access rests on is never removed.
    pub async fn remove(&mut self, change: Change, is_callers_own: bool) -> Result<()> {
        if is_callers_own {
            let phrase = change.phrase();
            let sentence =
                format!("Not in the file, but the caller's own access: --prune does not {phrase}");
            self.output.text(&sentence);
            self.report.kept.push(sentence);
        } else if self.mode.prunes {
            self.make(change).await?;
        } else {
            let sentence = format!("Not in the file: --prune would {}", change.phrase());
            self.output.text(&sentence);
            self.report.undeclared.push(sentence);
        }
        Ok(())
    }

    /// Reports a change whose object does not exist. A later run makes it.
    pub fn postpone(&mut self, change: &Change) {
        let sentence = format!("Cannot {}, which does not exist yet", change.phrase());
        self.output.text(&sentence);
        self.report.pending.push(sentence);
    }

    /// Tells the user something that is no difference between the file and the server.
    pub fn remark(&mut self, sentence: String) {
        output::remark(&sentence);
        self.report.remarks.push(sentence);
    }

    pub fn show_credential(&mut self, principal: &str, credential: Reply<ClientCredentials>) {
        self.output.text(format!(
            "  Its credential, shown only this once: {}:{}",
            credential.client_id, credential.client_secret
        ));
        self.report.credentials.insert(principal.into(), credential);
    }

    pub fn show_signing_secret(&mut self, webhook: &str, secret: String) {
        let line = format!("  Its signing secret, shown only this once: {secret}");
        self.output.text(line);
        self.report.signing_secrets.insert(webhook.into(), secret);
    }

    /// Prints the end of the report, and returns the number of changes.
    pub fn finish(mut self, outcome: Result<()>) -> Result<usize> {
        // The report is printed after a failure too, because it may hold a generated credential that
        // the server will not show again.
        self.report.error = outcome.as_ref().err().map(ToString::to_string);
        self.output.json(&self.report);
        for (heading, lines) in [
            ("Not carried", &self.report.not_carried),
            ("Failed", &self.report.failed),
        ] {
            if !lines.is_empty() {
                self.output.text(format!("{heading}:"));
            }
            for line in lines {
                self.output.text(format!("  {}", one_line(line)));
            }
        }
        outcome?;
        if !self.report.failed.is_empty() {
            let count = self.report.failed.len();
            return Err(CommandError::failed(format!(
                "{count} failed; mend that, and run this again"
            )));
        }
        if self.report.changes.is_empty() {
            self.output.text(if !self.report.undeclared.is_empty() {
                "The server has more than the file declares."
            } else if !self.report.kept.is_empty() {
                "Nothing to change, but the caller's roles have access that the file lacks."
            } else {
                "Nothing to change."
            });
        }
        Ok(self.report.changes.len())
    }
}
