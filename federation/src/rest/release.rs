//! Gives up a table that another catalog has taken over.
//!
//! The protocol has no conditional drop. So the table is first renamed, after which no commit finds it.

use nunatak_catalog::{
    Catalog, Directory, Error, ErrorKind, Kind, Name, Operation, Purge, Result, Snapshots,
    TableName,
};

use super::Rest;

fn aside(name: &TableName) -> Result<TableName> {
    Ok(name
        .namespace
        .table(Name::new(format!("{}_nunatak_released", name.name))?))
}

impl Rest {
    pub(super) async fn put_back(&self, kind: Kind, name: &TableName) -> Result<()> {
        let aside = aside(name)?;
        match self.check_exists(kind, &aside).await {
            Err(error) if error.kind.is_missing_name() => Ok(()),
            found => async {
                found?;
                self.rename(kind, &aside, name).await
            }
            .await
            .map_err(|error| {
                error
                    .kind
                    .with(format!("It may be left as {aside}: {error}"))
            }),
        }
    }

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
                self.remove(kind, &aside, Purge::KeepFiles)
                    .await
                    .map(|()| true)
            } else {
                self.rename(kind, &aside, name).await.map(|()| false)
            }
        };
        finish.await.map_err(|error| {
            Error::unknown_outcome(format_args!("it may be left as {aside}: {error}"))
        })
    }
}
