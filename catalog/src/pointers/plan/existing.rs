//! Plans the changes that point a name to a metadata file which is already in storage: a
//! registration, and the catch-up of a recovery.

use std::sync::Arc;

use bytes::Bytes;
use nunatak_api_spec::iceberg::RegisterRequest;
use nunatak_storage::Location;

use super::{Plan, require_free};
use crate::pointers::document::Document;
use crate::pointers::file::read_json;
use crate::pointers::{Claims, Entry, FileNaming, Pointer, PointerCatalog};
use crate::{Advance, Error, ErrorKind, Kind, Result, TableName};

/// A metadata file that is already in storage, with the claim on the file's own path.
struct ClaimedFile {
    file: String,
    json: Bytes,
    owned: Vec<Location>,
}

impl PointerCatalog {
    /// Plans to point `name` to an existing metadata file. With `overwrite`, it replaces an entry
    /// of the same kind.
    pub(super) async fn plan_registration<'a>(
        &self,
        kind: Kind,
        name: &'a TableName,
        request: &RegisterRequest,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let is_numbered = self.pointers.file_naming() == FileNaming::Numbered;
        let may_overwrite = request.overwrite == Some(true) && !is_numbered;
        let replaced = match entry {
            Some(entry) if may_overwrite && entry.kind == kind => Some(entry),
            _ => None,
        };
        if replaced.is_none() {
            require_free(kind, name, entry)?;
        }
        let file = &request.metadata_location;
        let found = self.claim_and_read(name, file).await?;
        let unusable =
            |error| ErrorKind::BadRequest.with(format!("Cannot register {file}: {error}"));
        let parsed = Document::parse_within_budget(kind, &found.json).await?;
        let mut document = parsed.map_err(unusable)?;
        document.check_name_lengths().map_err(unusable)?;
        if is_numbered {
            // A catalog with numbered files has no pointer to set, so a copy of the file becomes
            // `v1`. Its metadata log is cleared, because later versions will use the names in it
            // again.
            if let Document::Table(table) = &mut document {
                table.forget_previous_files();
            }
            return self
                .plan_version(name, None, document, found.json.len())
                .await;
        }
        let mut plan = self
            .plan_pointing_at(name, found, document, replaced)
            .await?;
        plan.claims.release_earlier = replaced.is_some();
        Ok(plan)
    }

    /// Plans to move a pointer on to a later file. The table keeps its identity and its folders,
    /// and also takes the folders that the later commits have given it.
    pub(super) async fn plan_catch_up<'a>(
        &self,
        name: &'a TableName,
        advance: &Advance,
        entry: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let entry = Entry::of_kind(entry, advance.kind, name)?;
        if entry.pointer.file != advance.from {
            return Err(Error::contended(name));
        }
        let found = self.claim_and_read(name, &advance.to).await?;
        let document = Document::parse_within_budget(advance.kind, &found.json).await??;
        self.plan_pointing_at(name, found, document, Some(entry))
            .await
    }

    /// Claims the path of a metadata file, and then reads the file.
    ///
    /// The claim keeps another table's purge from deleting a file that lies outside its own table's
    /// folder. It comes first, so that not even an error message can quote another table's file.
    async fn claim_and_read(&self, name: &TableName, file: &str) -> Result<ClaimedFile> {
        let owned = self.claim(name, &[file]).await?;
        Ok(ClaimedFile {
            file: file.to_owned(),
            json: read_json(&self.storage, file).await?,
            owned,
        })
    }

    /// Plans to set the pointer to a file that is already in storage, and claims the folders that
    /// the file names.
    async fn plan_pointing_at<'a>(
        &self,
        name: &'a TableName,
        found: ClaimedFile,
        document: Document,
        current: Option<&Entry>,
    ) -> Result<Plan<'a>> {
        let ClaimedFile {
            file,
            json,
            mut owned,
        } = found;
        let locations: Vec<_> = document.locations().collect();
        owned.extend(self.claim(name, &locations).await?);
        let guarded = self.folders_to_guard(name, &document, &owned).await?;
        let expected = current.map(|entry| entry.pointer.clone());
        let new = Pointer {
            file,
            fingerprint: self.pointers.fingerprint(&json),
        };
        Ok(Plan {
            claims: Claims {
                release_earlier: false,
                owned,
                guarded,
            },
            ..Plan::of_swap(name, expected, new, Arc::new(document), json)
        })
    }
}
