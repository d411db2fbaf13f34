//! `nunatak import`, which adopts the tables of another catalog, or a whole installation of Polaris.

mod job;
mod polaris;

use clap::Args;
use nunatak_api_spec::management::{ImportRequest, SourceEntries};
use nunatak_text::dotted;

use crate::error::{CommandError, Result};
use crate::examples;
use crate::session::SessionArgs;
use polaris::PolarisArgs;

#[derive(Args)]
#[command(after_help = examples(&[
    "import --from hive --to lake --dry-run",
    "import --from hive --to lake --namespace shop --release",
    "import --from-polaris https://polaris.example.com --dry-run",
]))]
pub struct ImportArgs {
    /// The catalog to take tables from
    #[arg(long, value_name = "CATALOG", required_unless_present = "from_polaris")]
    from: Option<String>,
    /// The managed catalog that adopts them
    #[arg(long, value_name = "CATALOG", required_unless_present = "from_polaris")]
    to: Option<String>,
    /// Only these namespaces, with all below them
    #[arg(long = "namespace", value_name = "A.B", num_args = 1..)]
    namespaces: Vec<String>,
    /// Move a whole Polaris instead: its catalogs, principals, roles, grants, policies and tables
    #[arg(long, value_name = "URL", conflicts_with_all = ["from", "to", "namespaces", "release"])]
    from_polaris: Option<String>,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    /// Refuse commits to the imported tables until the source has let go
    #[arg(long)]
    read_only: bool,
    /// Remove the source's entries, never its files
    #[arg(long)]
    release: bool,
    /// Leave the source's entries, but vouch that nothing uses them
    #[arg(long, conflicts_with = "release")]
    source_retired: bool,
    #[command(flatten)]
    session: SessionArgs,
    #[command(flatten)]
    polaris: PolarisArgs,
}

impl ImportArgs {
    fn source_entries(&self) -> SourceEntries {
        if self.release {
            SourceEntries::Remove
        } else if self.source_retired {
            SourceEntries::Retired
        } else {
            SourceEntries::Keep
        }
    }

    /// The request for a job that imports from the catalog `from`.
    fn request(&self, from: &str) -> Result<ImportRequest> {
        let mut namespaces = Vec::new();
        for namespace in &self.namespaces {
            let levels = dotted::split(namespace)?;
            namespaces.push(levels.into_iter().map(String::from).collect());
        }
        Ok(ImportRequest {
            from: from.into(),
            namespaces,
            dry_run: self.dry_run,
            read_only: self.read_only,
            source_entries: self.source_entries(),
        })
    }
}

pub async fn run(args: ImportArgs) -> Result<()> {
    match (&args.from_polaris, &args.from, &args.to) {
        (Some(url), _, _) => polaris::run(url, &args).await,
        (None, Some(from), Some(to)) => from_catalog(from, to, &args).await,
        _ => Err(CommandError::usage(
            "give --from and --to, or --from-polaris",
        )),
    }
}

async fn from_catalog(from: &str, to: &str, args: &ImportArgs) -> Result<()> {
    let session = args.session.log_in().await?;
    let output = session.output;
    let report = job::run(&session.client, output, to, &args.request(from)?).await?;
    output.json(&report);
    report.check_finished()?;

    let import = &report.import;
    if import.failed > 0 {
        let message = format!("{} of {} failed", import.failed, import.total);
        return Err(CommandError::failed(message));
    }
    output.text(format!("Done: {} in all, and none failed.", import.total));
    Ok(())
}
