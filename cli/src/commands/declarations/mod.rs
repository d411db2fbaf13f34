//! `nunatak apply`, which makes the server match a file of declarations, and `nunatak export`, which
//! writes such a file.
//!
//! `apply` reads the file (`file`) and what the server has (`state`), and compares them subject by
//! subject. Every change goes through the `Run`, which alone knows whether this is a dry run and
//! whether it prunes. So a dry run makes the very comparisons that a real run makes.

pub(super) mod additions;
mod catalogs;
mod export;
mod file;
mod people;
mod place;
mod policies;
mod restrictions;
mod roles;
pub(super) mod run;
pub(super) mod state;
mod webhooks;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::error::{CommandError, Result};
use crate::examples;
use crate::session::SessionArgs;
pub use export::{ExportArgs, export};
use file::Declarations;
use run::{Mode, Run};

#[derive(Args)]
#[command(after_help = examples(&[
    "apply lake.toml --wait 60",
    "apply lake.toml --prune --dry-run",
    "apply lake.toml --prune --check",
]))]
pub struct ApplyArgs {
    /// A TOML file of declarations
    file: PathBuf,
    /// Print the differences, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Like --dry-run, but exit with 1 if anything would change
    #[arg(long)]
    check: bool,
    /// Also remove the principals, roles, grants, restrictions and policies that the file lacks
    #[arg(long)]
    prune: bool,
    /// How long to wait for the server to be ready
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    wait: u32,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn apply(args: ApplyArgs) -> Result<()> {
    let session = args.session.without_login()?;
    let declared = file::read(&args.file).map_err(CommandError::Failed)?;
    let timeout = Duration::from_secs(args.wait.into());
    session.client.wait_until_ready(timeout).await?;
    session.client.log_in().await?;

    let mode = Mode {
        is_dry: args.dry_run || args.check,
        prunes: args.prune,
    };
    let mut run = Run::start(session, mode).await?;
    let outcome = apply_all(&mut run, &declared).await;
    let changes = run.finish(outcome)?;
    if args.check && changes > 0 {
        let file = args.file.display();
        return Err(CommandError::failed(format!(
            "the server differs from {file}"
        )));
    }
    Ok(())
}

/// Principal roles come first, because the rest refers to them. They and the principals are removed
/// last, so that a run which fails takes nobody's login.
async fn apply_all(run: &mut Run, declared: &Declarations) -> Result<()> {
    if !declared.has_people() && declared.catalogs.is_empty() && declared.webhooks.is_none() {
        run.remark("The file declares nothing".into());
    }
    let people = people::apply(run, declared).await?;
    for (name, catalog) in declared.catalogs_in_order() {
        let outcome = catalogs::apply(run, name, catalog).await;
        outcome.map_err(|error| error.in_step(format!("catalog {name}")))?;
    }
    if let Some(declared) = &declared.webhooks {
        webhooks::apply(run, declared).await?;
    }
    if let Some(people) = people {
        people::prune(run, declared, &people).await?;
    }
    catalogs::report_undeclared(run, declared).await
}
