//! The list of client commands, in the order in which `--help` shows them.

mod audit;
mod browse;
mod catalogs;
mod declarations;
mod describe;
mod doctor;
mod engines;
mod events;
mod grants;
mod history;
mod import;
mod inspect;
mod jobs;
mod maintain;
mod policies;
mod principals;
mod recover;
mod restrictions;
mod roles;
mod rollback;
mod undrop;
mod webhooks;

use clap::Subcommand;

use crate::error::Result;

/// A command that calls a running server.
#[derive(Subcommand)]
pub enum Command {
    /// List the catalogs, or what a catalog or a namespace holds
    Ls(browse::LsArgs),
    /// Find namespaces, tables and views by a part of their name
    Search(browse::SearchArgs),
    /// Show a table, a view, a namespace or a catalog
    Describe(describe::DescribeArgs),
    /// List a table's snapshots and who made them, newest first
    History(history::HistoryArgs),
    /// Show the health of tables and what to run on them, worst first
    Inspect(inspect::InspectArgs),
    /// List, create, change and delete catalogs
    Catalogs(catalogs::CatalogsArgs),
    /// Manage those who can log in
    Principals(principals::PrincipalsArgs),
    /// Manage principal roles, or with --catalog a catalog's roles
    Roles(roles::RolesArgs),
    /// List, add and revoke grants
    Grants(grants::GrantsArgs),
    /// Hide some of a table's rows, or mask its columns
    Restrictions(restrictions::RestrictionsArgs),
    /// Compact a table's files or manifests, expire its snapshots, or remove its orphan files
    Maintain(maintain::MaintainArgs),
    /// Manage the policies that keep tables maintained
    Policies(policies::PoliciesArgs),
    /// List maintenance jobs and imports, and cancel maintenance
    Jobs(jobs::JobsArgs),
    /// Take a table, or all the tables in a namespace, back to earlier snapshots
    Rollback(rollback::RollbackArgs),
    /// Restore a dropped table or view, with its grants
    Undrop(undrop::UndropArgs),
    /// Adopt another catalog's tables into a managed one, or a whole Polaris, without copying a file
    Import(import::ImportArgs),
    /// Catch a catalog's tables and views up with storage, after a restore or a failover
    Recover(recover::RecoverArgs),
    /// Make the catalogs, roles, grants, restrictions, policies and webhooks that a file declares
    Apply(declarations::ApplyArgs),
    /// Print the present catalogs, roles, grants and the like as a file for `apply`
    Export(declarations::ExportArgs),
    /// Read the audit trail, newest first
    Audit(audit::AuditArgs),
    /// Print changes, oldest first; with --json, one CloudEvent on each line
    Events(events::EventsArgs),
    /// Manage the addresses that events are sent to
    Webhooks(webhooks::WebhooksArgs),
    /// Check the database, each storage and each upstream, and say how to fix what fails
    Doctor(doctor::DoctorArgs),
    /// Succeed if the server is ready
    Health(doctor::HealthArgs),
}

impl Command {
    /// Runs the command to its end, and prints its result.
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Ls(args) => browse::ls(args).await,
            Self::Search(args) => browse::search(args).await,
            Self::Describe(args) => describe::describe(args).await,
            Self::History(args) => history::run(args).await,
            Self::Inspect(args) => inspect::run(args).await,
            Self::Catalogs(args) => catalogs::run(args).await,
            Self::Principals(args) => principals::run(args).await,
            Self::Roles(args) => roles::run(args).await,
            Self::Grants(args) => grants::run(args).await,
            Self::Restrictions(args) => restrictions::run(args).await,
            Self::Maintain(args) => maintain::run(args).await,
            Self::Policies(args) => policies::run(args).await,
            Self::Jobs(args) => jobs::run(args).await,
            Self::Rollback(args) => rollback::run(args).await,
            Self::Undrop(args) => undrop::run(args).await,
            Self::Import(args) => import::run(args).await,
            Self::Recover(args) => recover::run(args).await,
            Self::Apply(args) => declarations::apply(args).await,
            Self::Export(args) => declarations::export(args).await,
            Self::Audit(args) => audit::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Webhooks(args) => webhooks::run(args).await,
            Self::Doctor(args) => doctor::doctor(args).await,
            Self::Health(args) => doctor::health(args).await,
        }
    }
}
