//! Removes a table from a REST upstream after another catalog has taken it over.
//!
//! No commit may be lost in that, but the protocol has no conditional drop. So the table is first
//! renamed, after which no commit finds it. It is then dropped if its metadata is still the file
//! that was taken over, and otherwise gets its name back.

use nunatak_catalog::{
    Catalog, Directory, Error, ErrorKind, Kind, Name, Operation, Purge, Result, Snapshots,
    TableName,
};

use super::Rest;

/// The name that a table has while it is being released.
fn aside(name: &TableName) -> Result<TableName> {
    Ok(name
        .namespace
        .table(Name::new(format!("{}_nunatak_released", name.name))?))
}

impl Rest {
    /// Gives a table its name back, if a release has stopped halfway.
    pub(super) async fn put_back(&self, kind: Kind, name: &TableName) -> Result<()> {
        let aside = aside(name)?;
        let outcome = match self.check_exists(kind, &aside).await {
            Ok(()) => self.rename(kind, &aside, name).await,
            Err(error) if error.kind.is_missing_name() => Ok(()),
            Err(error) => Err(error),
        };
        outcome.map_err(|error| {
            error
                .kind
                .with(format!("It may be left as {aside}: {error}"))
        })
    }

    /// Drops a table if its metadata is still `file`, and returns whether it did.
    pub(super) async fn release_table(
        &self,
        kind: Kind,
        name: &TableName,
        file: &str,
    ) -> Result<bool> {
        // Polaris and Iceberg's own server delete a dropped view's metadata.
        if kind == Kind::View || self.service.profile.owns_files {
            return Err(
                ErrorKind::Unsupported.with("The upstream may delete the files of what it drops")
            );
        }
        if self.unsupported().await?.contains(&Operation::Rename(kind)) {
            return Err(
                ErrorKind::Unsupported.with("The upstream cannot keep out a commit during a drop")
            );
        }
        let aside = aside(name)?;
        self.rename(kind, name, &aside).await?;
        let finish = async {
            let last = self
                .fetch(kind, &aside, Snapshots::Referenced, false)
                .await?;
            if last.file.as_deref() == Some(file) {
                self.remove(kind, &aside, Purge::KeepFiles).await?;
                Ok(true)
            } else {
                self.rename(kind, &aside, name).await?;
                Ok(false)
            }
        };
        finish.await.map_err(|error: Error| {
            Error::unknown_outcome(format_args!("it may be left as {aside}: {error}"))
        })
    }
}
