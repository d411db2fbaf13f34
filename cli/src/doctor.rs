//! `nunatak doctor` and `nunatak health`.

use clap::{Arg, Command};
use nunatak_api_spec::management::{RecoveryOutcome, RecoveryRequest, StepStatus};
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::call::{Call, switch};
use super::client::managed;
use super::exit::status_of;
use super::output::{Output, cell};
use super::{Failure, catalogs, documented, recover};
use crate::present::overview::items;
use nunatak_text::display::one_line;

const CATALOG: &str = "CATALOG";
const TABLES: &str = "tables";
const NO_FILES: &str =
    "Put the file back from the store's own versions or backups. If the table was purged, drop it.";
const NO_SERVER: &str = "Start it with `nunatak serve`, or point NUNATAK_URL at it. For a private certificate authority, set SSL_CERT_FILE.";
const NO_DATABASE: &str = "Start the database, and check the server's NUNATAK_DATABASE_URL. The server's log has the cause.";
const NO_LOGIN: &str = "Set NUNATAK_CREDENTIAL to client-id:secret. If root's is lost, `nunatak reset-root` makes a new one.";
const NO_SETTINGS: &str = "Correct the catalog's settings. The server's NUNATAK_ALLOW_PATHS and NUNATAK_ALLOW_HOSTS have to cover them.";
const NO_RECEIVER: &str =
    "Make the receiver answer 2xx within 10 seconds; it then catches up. Or delete the webhook.";

pub fn command() -> Command {
    documented(
        "doctor",
        "Check the database, each storage and each upstream, and say how to fix what fails",
        &["doctor", "doctor lake --json", "doctor --tables"],
    )
    .arg(Arg::new(CATALOG).help("Only this catalog"))
    .arg(switch(
        TABLES,
        "Also check that each table and view can be read, and that none is behind storage",
    ))
}

/// Any failure is exit code 1, which is all that Docker allows a health check.
pub async fn health(call: &Call<'_>) -> Result<(), Failure> {
    let outcome = call.client.check_ready().await;
    call.output.json(&json!({"ready": outcome.is_ok()}));
    outcome.map_err(|error| error.to_string().into())
}

#[derive(Serialize)]
struct Finding {
    check: String,
    status: StepStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

struct Findings {
    all: Vec<Finding>,
    output: Output,
}

impl Findings {
    fn add(&mut self, check: &str, status: StepStatus, message: String, fix: &str) {
        let word = match status {
            StepStatus::Passed => "ok",
            StepStatus::Failed => "FAILED",
            StepStatus::Skipped => "skipped",
        };
        self.output.text(format!("{word:8} {check}"));
        for (label, text) in [("", message.as_str()), ("Fix: ", fix)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
        {
            self.output
                .text(format!("{:8} {label}{}", "", one_line(text)));
        }
        self.all.push(Finding {
            check: check.into(),
            status,
            message,
            fix: fix.into(),
        });
    }

    /// What the caller may not check is skipped.
    fn note<T>(&mut self, check: &str, outcome: Result<T, Failure>, fix: &str) -> Option<T> {
        match &outcome {
            Ok(_) => self.add(check, StepStatus::Passed, String::new(), ""),
            Err(error)
                if error.to_string().starts_with("Principal ")
                    && status_of(error.as_ref()) == Some(403) =>
            {
                self.add(check, StepStatus::Skipped, error.to_string(), "");
            }
            Err(error) => self.add(check, StepStatus::Failed, error.to_string(), fix),
        }
        outcome.ok()
    }
}

pub async fn doctor(mut call: Call<'_>) -> Result<(), Failure> {
    let mut findings = Findings {
        all: Vec::new(),
        output: call.output,
    };
    examine(&mut call, &mut findings).await;
    call.output.json(&json!(findings.all));
    match findings
        .all
        .iter()
        .filter(|finding| finding.status == StepStatus::Failed)
        .count()
    {
        0 => Ok(()),
        failed => Err(format!("{failed} check(s) failed").into()),
    }
}

/// Stops at a failure after which nothing else can be checked.
async fn examine(call: &mut Call<'_>, findings: &mut Findings) -> Option<()> {
    findings.note("The server", call.client.probe("live").await, NO_SERVER)?;
    findings.note("The database", call.client.check_ready().await, NO_DATABASE)?;
    let listed = async {
        call.client.log_in().await?;
        catalogs::all(call).await
    };
    let mut all = findings.note("Logging in", listed.await, NO_LOGIN)?;
    if let Some(name) = call.optional(CATALOG) {
        let found = call.client.require(&managed(["catalogs", name])).await;
        all = json!([findings.note(
            &format!("Catalog {name}"),
            found,
            "`nunatak catalogs` lists those that you can see."
        )?]);
    }
    for catalog in items(&all).filter(|catalog| !catalogs::is_routed(catalog)) {
        let name = cell(&catalog["name"]);
        check(call, findings, &name, "storage").await;
        if catalog["type"] == "EXTERNAL" {
            check(call, findings, &name, "connection").await;
        }
        if call.arguments.get_flag(TABLES) {
            check_tables(call, findings, &name).await;
        }
    }
    // Only an administrator is told of webhooks.
    let webhooks = call
        .client
        .require(&managed(["webhooks"]))
        .await
        .ok()
        .filter(|_| call.optional(CATALOG).is_none())?;
    for webhook in items(&webhooks["webhooks"]) {
        let outcome = if webhook["failures"] == 0 {
            Ok(())
        } else {
            Err(cell(&webhook["error"]).into())
        };
        findings.note(
            &format!("Webhook {}", cell(&webhook["name"])),
            outcome,
            NO_RECEIVER,
        );
    }
    Some(())
}

async fn check(call: &Call<'_>, findings: &mut Findings, catalog: &str, what: &str) {
    let title = format!("The {what} of {catalog}");
    let path = managed(["catalogs", catalog, &format!("{what}-check")]);
    match call.client.change(Method::POST, &path, &Value::Null).await {
        Ok(report) if report["ok"] == false => {
            for step in items(&report["steps"]).filter(|step| step["status"] == "failed") {
                findings.add(
                    &format!("{title}: {}", cell(&step["step"])),
                    StepStatus::Failed,
                    cell(&step["message"]),
                    &cell(&step["fix"]),
                );
            }
        }
        outcome => drop(findings.note(&title, outcome, NO_SETTINGS)),
    }
}

async fn check_tables(call: &mut Call<'_>, findings: &mut Findings, catalog: &str) {
    let title = format!("The tables of {catalog}");
    let request = RecoveryRequest {
        dry_run: true,
        register: false,
        search: Some(Vec::new()),
    };
    let items = match recover::run(&mut call.client, catalog, &request).await {
        Ok((_, items)) => items,
        Err(error) => {
            findings.note::<()>(&title, Err(error), NO_SETTINGS);
            return;
        }
    };
    let failures_before = findings.all.len();
    for item in items {
        let reason = item.reason.clone().unwrap_or_default();
        let (message, fix) = match item.outcome {
            RecoveryOutcome::Behind => {
                let head = item.metadata_location.as_deref().unwrap_or_default();
                (
                    format!("It is behind storage, which has commits up to {head}"),
                    format!("Run `nunatak recover {catalog}`."),
                )
            }
            RecoveryOutcome::Undecided => (
                format!("{reason}: {}", item.candidates.join(", ")),
                recover::HOW_TO_CHOOSE.into(),
            ),
            RecoveryOutcome::Unreadable => (reason, NO_FILES.into()),
            _ => continue,
        };
        findings.add(
            &format!("{title}: {}", recover::name_of(&item)),
            StepStatus::Failed,
            message,
            &fix,
        );
    }
    if findings.all.len() == failures_before {
        findings.add(&title, StepStatus::Passed, String::new(), "");
    }
}
