//! `nunatak policies`, which manages the policies that start maintenance jobs.

pub mod calls;
mod enable;
mod settings;

use clap::{Args, Subcommand};
use nunatak_api_spec::management::{ListedPolicy, MaintenanceOperation};
use nunatak_api_spec::policy::{ExplainedPolicy, Policy, PolicyInForce, PolicyNotes, PolicyTarget};
use nunatak_text::display::one_line;
use reqwest::{Method, StatusCode};
use serde::Serialize;

use super::catalogs;
use super::maintain::operation_parser;
use crate::client::{Client, management_path};
use crate::error::{CommandError, Result};
use crate::examples;
use crate::full_name::{ANY_NAME, CONTAINER_NAME, Container, FullName, Named};
use crate::gathered::Gathered;
use crate::output::{Output, dotted, facts, optional, remark, table};
use crate::reply::Reply;
use crate::session::{Session, SessionArgs};
use settings::{Content, Settings};

const POLICY_NAME: &str = "CATALOG.NAMESPACE.POLICY";

#[derive(Args)]
#[command(after_help = examples(&[
    "policies enable lake",
    "policies create lake.shop.month expire-snapshots --older-than 30d --attach lake.shop",
    "policies explain lake.shop.orders",
    "policies list lake",
]))]
pub struct PoliciesArgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List them, with what each does and where it is attached (the default)
    List {
        /// Only those that are kept in here
        #[arg(id = CONTAINER_NAME)]
        container: Option<String>,
    },
    /// Switch on all four kinds of maintenance, with safe defaults
    Enable(enable::EnableArgs),
    /// Say which policies apply to a catalog, a namespace or a table, or what one policy does
    Explain {
        #[arg(id = "NAME")]
        name: String,
    },
    /// Create one
    Create(CreateArgs),
    /// Change one; what is left out stays as it is
    Set(SetArgs),
    /// Make one apply to a catalog, a namespace or a table
    Attach(MappingArgs),
    /// Undo an attachment
    Detach(MappingArgs),
    /// Delete one
    Delete {
        #[arg(id = POLICY_NAME)]
        policy: String,
        /// Detach it wherever it is attached
        #[arg(long)]
        detach_all: bool,
    },
}

#[derive(Args)]
struct CreateArgs {
    #[arg(id = POLICY_NAME)]
    policy: String,
    #[arg(value_name = "operation", value_parser = operation_parser())]
    operation: MaintenanceOperation,
    #[command(flatten)]
    settings: Settings,
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Also attach it here; may be repeated
    #[arg(long = "attach", value_name = ANY_NAME)]
    targets: Vec<String>,
}

#[derive(Args)]
struct SetArgs {
    #[arg(id = POLICY_NAME)]
    policy: String,
    #[command(flatten)]
    settings: Settings,
    /// Start jobs again
    #[arg(long, conflicts_with = "off")]
    on: bool,
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

#[derive(Args)]
struct MappingArgs {
    #[arg(id = POLICY_NAME)]
    policy: String,
    #[arg(id = "TARGET", value_name = ANY_NAME)]
    target: String,
}

pub async fn run(args: PoliciesArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    match args.action.unwrap_or(Action::List { container: None }) {
        Action::List { container } => list(&session, container.as_deref()).await,
        Action::Enable(args) => enable::run(&session, &args).await,
        Action::Explain { name } => explain(&session, &name).await,
        Action::Create(args) => create(&session, args).await,
        Action::Set(args) => set(&session, args).await,
        Action::Attach(args) => map(&session, &args, Method::PUT, ["Attached", "to"]).await,
        Action::Detach(args) => map(&session, &args, Method::POST, ["Detached", "from"]).await,
        Action::Delete { policy, detach_all } => {
            let path = format!(
                "{}?detach-all={detach_all}",
                calls::path(&parse_name(&policy)?)
            );
            let confirmation = format!("Deleted policy {policy}");
            session.delete(&path, &confirmation).await
        }
    }
}

fn parse_name(text: &str) -> Result<FullName> {
    FullName::parse_as(text, &format!("the policy as {POLICY_NAME}"))
}

fn name_of(catalog: &str, namespace: &[String], policy: &Policy) -> String {
    let catalog = dotted(&[], Some(catalog));
    format!("{catalog}.{}", dotted(namespace, Some(&policy.name)))
}

fn name_of_target(catalog: &str, target: &PolicyTarget) -> String {
    let levels = target.path.iter().flatten().map(String::as_str);
    nunatak_text::dotted::join([catalog].into_iter().chain(levels))
}

/// The job that a policy starts, or its type if a newer server has added that.
fn job_of(policy: &Policy) -> String {
    let operation = MaintenanceOperation::of_policy_type(&policy.policy_type);
    operation
        .map_or(policy.policy_type.as_str(), |operation| operation.as_str())
        .into()
}

fn warn(name: &str, notes: &PolicyNotes) {
    for warning in &notes.warnings {
        remark(&format!("Warning about {name}: {warning}"));
    }
}

async fn create(session: &Session, args: CreateArgs) -> Result<()> {
    let client = &session.client;
    let name = parse_name(&args.policy)?;
    let content = args.settings.content(args.operation)?;
    let created = calls::create(client, &name, args.operation, &content, args.description).await?;
    let text = format!("Created policy {name}. {}", created.notes.explanation);
    session.output.show(&created, one_line(&text));
    warn(&args.policy, &created.notes);
    if args.targets.is_empty() {
        remark("It takes effect once `nunatak policies attach` has attached it.");
    }
    for target in &args.targets {
        let attach =
            async { calls::attach(client, &name, &Named::resolve(client, target).await?).await };
        let step = || format!("the policy exists, but is not attached to {target}");
        attach.await.map_err(|error| error.in_step(step()))?;
        session.output.text(format!("Attached it to {target}"));
    }
    Ok(())
}

async fn set(session: &Session, args: SetArgs) -> Result<()> {
    let name = parse_name(&args.policy)?;
    let change = |operation, content: &mut Content| {
        if args.on {
            content.insert("enable".into(), true.into());
        }
        args.settings.apply(operation, content)
    };
    let changed = calls::update(&session.client, &name, args.description, change).await?;
    let text = format!("Changed policy {name}. {}", changed.notes.explanation);
    session.output.show(&changed, one_line(&text));
    warn(&args.policy, &changed.notes);
    Ok(())
}

/// Attaches or detaches a policy, and confirms that with a verb and a preposition.
async fn map(
    session: &Session,
    args: &MappingArgs,
    method: Method,
    [verb, preposition]: [&str; 2],
) -> Result<()> {
    let policy = parse_name(&args.policy)?;
    let target = Named::resolve(&session.client, &args.target).await?;
    let (path, request) = calls::mapping(&policy, &target)?;
    let confirmation = format!("{verb} {policy} {preposition} {}", args.target);
    session.change(method, &path, &request, &confirmation).await
}

/// One row of `policies list`. Its JSON is the server's, with the catalog added.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    listed: Reply<ListedPolicy>,
    catalog: String,
}

impl Row {
    fn name(&self) -> String {
        name_of(&self.catalog, &self.listed.namespace, &self.listed.policy)
    }

    /// Names the first few targets, and counts the rest.
    fn targets(&self) -> String {
        const MAX_NAMES: usize = 3;
        let first = self.listed.attached_to.iter().take(MAX_NAMES);
        let mut names: Vec<_> = first
            .map(|target| name_of_target(&self.catalog, target))
            .collect();
        match self.listed.attachments.saturating_sub(names.len() as u64) {
            0 if names.is_empty() => return "nothing".into(),
            0 => {}
            others => names.push(format!("{others} other(s)")),
        }
        names.join(", ")
    }
}

async fn list(session: &Session, container: Option<&str>) -> Result<()> {
    let client = &session.client;
    let containers = match container {
        Some(name) => vec![Container::parse(name)?],
        None => catalogs::unrouted(client).await?,
    };
    let mut gathered = Gathered::default();
    for container in &containers {
        gathered.add(policies_in(client, container).await)?;
    }
    let headings = ["policy", "job", "attached to", "what it does"];
    let rows = gathered.show(session.output, headings, |row| {
        [
            row.name(),
            job_of(&row.listed.policy),
            row.targets(),
            row.listed.notes.explanation.clone(),
        ]
    })?;
    for row in rows {
        warn(&row.name(), &row.listed.notes);
    }
    Ok(())
}

async fn policies_in(client: &Client, container: &Container) -> Result<Vec<Row>> {
    let path = management_path(["catalogs", container.catalog.as_str(), "policies"]);
    let path = format!("{path}?namespace={}&", container.encoded_namespace());
    let row = |listed| Row {
        listed,
        catalog: container.catalog.to_string(),
    };
    Ok(client.list_all(&path).await?.into_iter().map(row).collect())
}

async fn explain(session: &Session, name: &str) -> Result<()> {
    let Session { client, output } = session;
    let target = Named::resolve(client, name).await?;
    let missing = match calls::in_force(client, &target).await {
        Ok(policies) => {
            show_in_force(*output, calls::target_of(&target).0.as_str(), &policies);
            return Ok(());
        }
        Err(error) if error.has_status(StatusCode::NOT_FOUND) => error,
        Err(error) => return Err(error),
    };
    let Ok(policy) = parse_name(name) else {
        return Err(missing);
    };
    let explained: Option<Reply<ExplainedPolicy>> =
        client.get_optional(&calls::path(&policy)).await?;
    let explained =
        explained.ok_or_else(|| CommandError::no_such("table, namespace or policy", name))?;
    let text = facts([
        ("Job", job_of(&explained.policy)),
        ("Description", optional(&explained.policy.description)),
        ("What it does", explained.notes.explanation.clone()),
    ]);
    output.show(&explained, text);
    warn(name, &explained.notes);
    Ok(())
}

fn of_operation(
    policies: &[Reply<PolicyInForce>],
    operation: MaintenanceOperation,
) -> Option<&Reply<PolicyInForce>> {
    let mut policies = policies.iter();
    policies.find(|each| each.applicable.policy.policy_type == operation.policy_type())
}

/// Prints one row for each kind of job, also for those that no policy starts.
fn show_in_force(output: Output, catalog: &str, policies: &[Reply<PolicyInForce>]) {
    let name = |found: &PolicyInForce| {
        let applicable = &found.applicable;
        name_of(catalog, &applicable.namespace, &applicable.policy)
    };
    let headings = ["job", "policy", "attached to", "what it does"];
    let text = table(&MaintenanceOperation::ALL, headings, |operation| {
        let job = operation.as_str().into();
        match of_operation(policies, *operation) {
            Some(found) => [
                job,
                name(found),
                name_of_target(catalog, &found.attached_to),
                found.notes.explanation.clone(),
            ],
            None => [job, "none".into(), String::new(), String::new()],
        }
    });
    output.show(&policies, text);
    for found in policies {
        warn(&name(found), &found.notes);
    }
}
