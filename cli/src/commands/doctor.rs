//! `nunatak doctor`, which checks a whole installation, and `nunatak health`, which checks only
//! that the server is ready.

use clap::Args;
use nunatak_api_spec::management::{
    ANONYMOUS, CatalogType, Privilege, RecoveryOutcome, RecoveryRequest, StepStatus,
};
use nunatak_text::display::one_line;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::{catalogs, recover, webhooks};
use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::output::{Output, optional};
use crate::replies::{CatalogSummary, CheckReport};
use crate::reply::{OrUnknown, Reply};
use crate::session::{Session, SessionArgs};

const FIX_SERVER: &str = "Start it with `nunatak serve`, or point NUNATAK_URL at it. \
    For a private certificate authority, set SSL_CERT_FILE.";
const FIX_DATABASE: &str = "Start the database, and check the server's NUNATAK_DATABASE_URL. \
    The server's log has the cause.";
const FIX_LOGIN: &str = "Set NUNATAK_CREDENTIAL to client-id:secret. \
    If root's is lost, `nunatak reset-root` makes a new one.";
const FIX_CATALOG_NAME: &str = "`nunatak catalogs` lists those that you can see.";
const FIX_SETTINGS: &str = "Correct the catalog's settings. \
    The server's NUNATAK_ALLOW_PATHS and NUNATAK_ALLOW_HOSTS have to cover them.";
const FIX_PROPERTY: &str =
    "Correct the property, or remove it with `nunatak catalogs set CATALOG --property KEY=`.";
const FIX_FILES: &str =
    "Put the file back from the store's own versions or backups. If the table was purged, drop it.";
const FIX_WEBHOOK: &str =
    "Make the receiver answer 2xx within 15 seconds; it then catches up. Or delete the webhook.";
const FIX_STOPPED_WEBHOOK: &str =
    "If the receiver is back, run `nunatak webhooks resume NAME`. If not, delete the webhook.";

#[derive(Args)]
#[command(after_help = examples(&["doctor", "doctor lake --json", "doctor --tables"]))]
pub struct DoctorArgs {
    /// Only this catalog
    #[arg(id = "CATALOG")]
    catalog: Option<String>,
    /// Also check that each table and view can be read, and that none is behind storage
    #[arg(long)]
    tables: bool,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
#[command(after_help = examples(&["health --url http://catalog:8181"]))]
pub struct HealthArgs {
    #[command(flatten)]
    session: SessionArgs,
}

/// What `health --json` prints.
#[derive(Serialize)]
struct Health {
    ready: bool,
}

pub async fn health(args: HealthArgs) -> Result<()> {
    let Session { client, output } = args.session.without_login()?;
    let outcome = client.check_ready().await;
    output.json(&Health {
        ready: outcome.is_ok(),
    });
    outcome.map_err(|error| CommandError::Unhealthy(Box::new(error)))
}

pub async fn doctor(args: DoctorArgs) -> Result<()> {
    let Session { client, output } = args.session.without_login()?;
    let mut findings = Findings {
        all: Vec::new(),
        output,
    };
    if let Some(catalogs) = find_catalogs(&client, &args, &mut findings).await {
        for catalog in &catalogs {
            for warning in &catalog.warnings {
                findings.warn(&format!("The properties of {}", catalog.name), warning);
            }
            if catalog.is_routed() {
                continue;
            }
            check_settings(&client, &catalog.name, "storage", &mut findings).await;
            if catalog.catalog_type == OrUnknown::Known(CatalogType::External)
                && !catalog.is_mirror()
            {
                check_settings(&client, &catalog.name, "connection", &mut findings).await;
            }
            if args.tables {
                check_tables(&client, &catalog.name, &mut findings).await;
            }
        }
        check_webhooks(&client, &args, &mut findings).await;
    }
    output.json(&findings.all);
    match findings.failure_count() {
        0 => Ok(()),
        failed => Err(CommandError::failed(format!("{failed} check(s) failed"))),
    }
}

/// The outcome of one check.
#[derive(Serialize)]
struct Finding {
    check: String,
    status: StepStatus,
    /// A warning has the status `passed`, so that it fails no script that reads the status.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    warning: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

/// The findings so far. As text, each is printed when it is added. As JSON, all are printed at the
/// end.
struct Findings {
    all: Vec<Finding>,
    output: Output,
}

impl Findings {
    fn add(&mut self, check: &str, status: StepStatus, message: &str, fix: &str) {
        self.push(Finding {
            check: check.into(),
            status,
            warning: false,
            message: message.into(),
            fix: fix.into(),
        });
    }

    fn warn(&mut self, check: &str, message: &str) {
        self.push(Finding {
            check: check.into(),
            status: StepStatus::Passed,
            warning: true,
            message: message.into(),
            fix: FIX_PROPERTY.into(),
        });
    }

    fn push(&mut self, finding: Finding) {
        let label = match finding.status {
            StepStatus::Passed if finding.warning => "warning",
            StepStatus::Passed => "ok",
            StepStatus::Failed => "FAILED",
            StepStatus::Skipped => "skipped",
        };
        let indent = " ".repeat(8);
        self.output.text(format!("{label:8} {}", finding.check));
        if !finding.message.is_empty() {
            self.output
                .text(format!("{indent} {}", one_line(&finding.message)));
        }
        if !finding.fix.is_empty() {
            self.output
                .text(format!("{indent} Fix: {}", one_line(&finding.fix)));
        }
        self.all.push(finding);
    }

    fn pass(&mut self, check: &str) {
        self.add(check, StepStatus::Passed, "", "");
    }

    fn fail(&mut self, check: &str, message: &str, fix: &str) {
        self.add(check, StepStatus::Failed, message, fix);
    }

    /// Adds a check whose request failed. It counts as skipped if the caller may not make it.
    fn add_error(&mut self, check: &str, error: &CommandError, fix: &str, is_skipped: bool) {
        if is_skipped {
            self.add(check, StepStatus::Skipped, &error.to_string(), "");
        } else {
            self.fail(check, &error.to_string(), fix);
        }
    }

    /// Adds a check that passes if its request succeeded, and returns the reply in that case.
    fn add_outcome<T>(&mut self, check: &str, outcome: Result<T>, fix: &str) -> Option<T> {
        match &outcome {
            Ok(_) => self.pass(check),
            Err(error) => {
                self.add_error(check, error, fix, error.has_status(StatusCode::FORBIDDEN))
            }
        }
        outcome.ok()
    }

    fn failure_count(&self) -> usize {
        let is_failure = |finding: &&Finding| finding.status == StepStatus::Failed;
        self.all.iter().filter(is_failure).count()
    }
}

/// The part of the caller's own access to a catalog that `doctor` needs.
#[derive(Deserialize)]
struct OwnAccess {
    principal: String,
    privileges: Vec<HeldPrivilege>,
}

#[derive(Deserialize)]
struct HeldPrivilege {
    privilege: OrUnknown<Privilege>,
}

/// Whether a request on a catalog failed because the caller lacks the privilege that it needs.
///
/// The server also answers 403, with the same error type, for a location or a host that it does not
/// allow. So this asks the server which privileges the caller has.
async fn lacks(client: &Client, catalog: &str, needed: Privilege, error: &CommandError) -> bool {
    if !error.has_status(StatusCode::FORBIDDEN) {
        return false;
    }
    let path = management_path(["catalogs", catalog, "access"]);
    let access = match client.get::<OwnAccess>(&path).await {
        Ok(access) => access,
        Err(error) => return error.has_status(StatusCode::FORBIDDEN),
    };
    // A server without authentication allows everything, though its caller holds no grant.
    let is_held = |held: &HeldPrivilege| held.privilege == OrUnknown::Known(needed);
    access.principal != ANONYMOUS && !access.privileges.iter().any(is_held)
}

/// Checks the server, its database and the login, and returns the catalogs to check. Returns `None`
/// after a failure that leaves nothing else to check.
async fn find_catalogs(
    client: &Client,
    args: &DoctorArgs,
    findings: &mut Findings,
) -> Option<Vec<Reply<CatalogSummary>>> {
    findings.add_outcome("The server", client.check_live().await, FIX_SERVER)?;
    findings.add_outcome("The database", client.check_ready().await, FIX_DATABASE)?;
    // The listing is part of this check, because without a credential `log_in` sends nothing.
    let listed = match client.log_in().await {
        Ok(()) => catalogs::all(client).await,
        Err(error) => Err(error),
    };
    let all = findings.add_outcome("Logging in", listed, FIX_LOGIN)?;
    let Some(name) = &args.catalog else {
        return Some(all);
    };
    let found = client.get(&management_path(["catalogs", name])).await;
    let catalog = findings.add_outcome(&format!("Catalog {name}"), found, FIX_CATALOG_NAME)?;
    Some(vec![catalog])
}

/// Has the server try out one part of a catalog's settings: `storage` or `connection`.
async fn check_settings(client: &Client, catalog: &str, part: &str, findings: &mut Findings) {
    let check = format!("The {part} of {catalog}");
    let path = management_path(["catalogs", catalog, &format!("{part}-check")]);
    match client.send::<CheckReport>(Method::POST, &path, &()).await {
        Ok(report) if report.ok => findings.pass(&check),
        Ok(report) => {
            for step in report.steps {
                if step.status == OrUnknown::Known(StepStatus::Failed) {
                    let check = format!("{check}: {}", step.step);
                    findings.fail(&check, &optional(&step.message), &optional(&step.fix));
                }
            }
        }
        Err(error) => {
            let is_skipped =
                lacks(client, catalog, Privilege::CatalogWriteProperties, &error).await;
            findings.add_error(&check, &error, FIX_SETTINGS, is_skipped);
        }
    }
}

/// Compares a catalog's tables and views with storage, through a dry run of a recovery.
async fn check_tables(client: &Client, catalog: &str, findings: &mut Findings) {
    let check = format!("The tables of {catalog}");
    let request = RecoveryRequest {
        dry_run: true,
        register: false,
        // The empty list turns off the search for tables that only storage has.
        search: Some(Vec::new()),
    };
    let report = match recover::recover(client, catalog, &request).await {
        Ok(report) => report,
        Err(error) => {
            let is_skipped = lacks(client, catalog, Privilege::CatalogManageMetadata, &error).await;
            return findings.add_error(&check, &error, FIX_SETTINGS, is_skipped);
        }
    };
    let failures_before = findings.failure_count();
    for item in &report.items {
        let check = format!("{check}: {}", recover::name_of(item));
        let reason = optional(&item.reason);
        match item.outcome {
            RecoveryOutcome::Behind => {
                let head = optional(&item.metadata_location);
                let message = format!("It is behind storage, which has commits up to {head}");
                let fix = format!("Run `nunatak recover {catalog}`.");
                findings.fail(&check, &message, &fix);
            }
            RecoveryOutcome::Undecided => {
                let message = format!("{reason}: {}", item.candidates.join(", "));
                findings.fail(&check, &message, recover::HOW_TO_CHOOSE);
            }
            RecoveryOutcome::Unreadable => findings.fail(&check, &reason, FIX_FILES),
            _ => {}
        }
    }
    if findings.failure_count() == failures_before {
        findings.pass(&check);
    }
}

/// Checks that each webhook's last delivery succeeded. Nothing is reported to a caller who may not
/// list webhooks, or who asked about only one catalog.
async fn check_webhooks(client: &Client, args: &DoctorArgs, findings: &mut Findings) {
    if args.catalog.is_some() {
        return;
    }
    let Ok(webhooks) = webhooks::all(client).await else {
        return;
    };
    for status in webhooks {
        let webhook = &status.webhook;
        let check = format!("Webhook {}", webhook.name);
        if webhook.failures == 0 {
            findings.pass(&check);
        } else if status.stopped {
            findings.fail(&check, &optional(&webhook.error), FIX_STOPPED_WEBHOOK);
        } else {
            findings.fail(&check, &optional(&webhook.error), FIX_WEBHOOK);
        }
    }
}
