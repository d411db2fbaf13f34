//! Forwards the operations on tables and views to a REST upstream.

use std::borrow::Cow;
use std::collections::BTreeMap;

use async_trait::async_trait;
use nunatak_api_spec::Verbatim;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest,
    LoadFunctionResult, RegisterRequest,
};
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{
    Catalog, Directory, ErrorKind, Kind, Loaded, Name, Namespace, Operation, Page, PageRequest,
    Purge, Result, Snapshots, TableName, UpstreamAccess, registering,
};
use nunatak_storage::Location;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::locations::write_paths_in;
use super::{Call, Rest, StatusMeaning};
use crate::settings::invalid;

pub(super) fn identifier(name: &TableName) -> Value {
    json!({"namespace": name.namespace.to_vec(), "name": name.name.as_str()})
}

/// What a 404 and a 409 mean on the route of a table or a view.
pub(super) fn meaning_for(kind: Kind) -> StatusMeaning {
    let missing = if kind == Kind::Table {
        ErrorKind::NoSuchTable
    } else {
        ErrorKind::NoSuchView
    };
    StatusMeaning {
        missing,
        conflict: ErrorKind::CommitFailed,
    }
}

/// Returns the client's JSON with some fields set by us. The values of the others stay byte for
/// byte.
fn amended(Verbatim(json): &Verbatim, ours: &[(&str, Value)]) -> Result<String> {
    let amend = || {
        let mut fields: BTreeMap<String, Cow<RawValue>> = BTreeMap::new();
        let theirs: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
        for (field, value) in theirs {
            fields.insert(field, Cow::Borrowed(value));
        }
        for (field, value) in ours {
            fields.insert((*field).to_owned(), Cow::Owned(to_raw_value(value)?));
        }
        serde_json::to_string(&fields)
    };
    amend().map_err(|error| invalid(format!("Invalid request body: {error}")))
}

/// Returns a commit with the authorized name as its identifier. Otherwise an upstream that goes by
/// the identifier, and not by the path, could be made to change another table.
fn commit_body(name: &TableName, request: &Verbatim) -> Result<String> {
    amended(request, &[("identifier", identifier(name))])
}

#[async_trait]
impl Catalog for Rest {
    fn directory(&self) -> &dyn Directory {
        self
    }

    async fn unsupported(&self) -> Result<Vec<Operation>> {
        Ok(self.service.layout().await?.unsupported.clone())
    }

    fn shares_files(&self, _: &TableName) -> bool {
        self.service.profile.owns_files
    }

    async fn has_table_in(&self, folders: &[Location], inquiry: Inquiry) -> Result<bool> {
        self.has_anything_in(folders, inquiry).await
    }

    /// Sends an empty commit. Polaris lists the read-only tables that Snowflake has synced to it
    /// like any others, and only a commit tells them apart.
    async fn check_writable(&self, name: &TableName) -> Result<()> {
        let layout = self.layout_for_existing(Kind::Table, name).await?;
        let nothing = json!({"identifier": identifier(name), "requirements": [], "updates": []});
        let call = Call::post(
            layout.tabular(Kind::Table, name),
            nothing.to_string(),
            meaning_for(Kind::Table),
        );
        self.service.change(&layout, call).await?;
        Ok(())
    }

    /// Loads the table or view. Many upstreams lack `HEAD`, and its 404 cannot be told from that of
    /// a missing route.
    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.fetch(kind, name, Snapshots::Referenced, false).await?;
        Ok(())
    }

    async fn load(&self, kind: Kind, name: &TableName, snapshots: Snapshots) -> Result<Loaded> {
        self.for_caller(|with_credentials| self.fetch(kind, name, snapshots, with_credentials))
            .await
    }

    async fn folders(&self, name: &TableName) -> Result<(String, Vec<Location>)> {
        let Loaded { file, folders, .. } = self
            .fetch(Kind::Table, name, Snapshots::Referenced, false)
            .await?;
        Ok((file.unwrap_or_default(), self.reachable(&folders)))
    }

    async fn upstream_access(&self, name: &TableName) -> Result<Option<UpstreamAccess>> {
        if self.may_have_credentials() {
            Ok(self
                .load(Kind::Table, name, Snapshots::Referenced)
                .await?
                .upstream_access)
        } else {
            Ok(None)
        }
    }

    async fn staged_folders(
        &self,
        name: &TableName,
        folders: &[&str],
        _: bool,
    ) -> Result<Vec<Location>> {
        self.folders_for_staged(name, folders).await
    }

    async fn create_table(&self, name: &TableName, request: &CreateTableRequest) -> Result<Loaded> {
        if request.stage_create == Some(true) && self.service.profile.lacks_staged_create {
            return Err(ErrorKind::Unsupported.with(
                "The upstream cannot stage a create; create the table first, and then insert",
            ));
        }
        let layout = self.layout_for_new(name).await?;
        let location = self
            .location_for_new(name, request.location.as_deref())
            .await?;
        let asked: Vec<_> = location
            .as_deref()
            .into_iter()
            .chain(request.properties.iter().flat_map(write_paths_in))
            .collect();
        self.check_unclaimed(name, &asked).await?;
        // The client's own properties are replaced, because the catalog's defaults have been added.
        let properties = request.properties.clone().unwrap_or_default();
        let mut ours = vec![("properties", json!(properties))];
        ours.extend(location.map(|location| ("location", location.into())));
        let body = amended(&request.verbatim, &ours)?;
        if request.stage_create == Some(true) {
            return self.stage(&layout, name, &body).await;
        }
        let url = layout.collection(Kind::Table, &name.namespace);
        self.add(&layout, name, url, body).await
    }

    async fn commit_table(&self, name: &TableName, request: &CommitTableRequest) -> Result<Loaded> {
        let layout = self.layout_for_existing(Kind::Table, name).await?;
        self.check_commit(name, request).await?;
        let url = layout.tabular(Kind::Table, name);
        let body = commit_body(name, &request.verbatim)?;
        self.post(&layout, url, body, meaning_for(Kind::Table))
            .await
    }

    async fn commit_transaction(&self, changes: &[(TableName, CommitTableRequest)]) -> Result<()> {
        let mut bodies = Vec::with_capacity(changes.len());
        for (name, request) in changes {
            self.layout_for_existing(Kind::Table, name).await?;
            self.check_commit(name, request).await?;
            bodies.push(commit_body(name, &request.verbatim)?);
        }
        let layout = self.service.layout().await?;
        let body = format!(r#"{{"table-changes":[{}]}}"#, bodies.join(","));
        let call = Call::post(
            format!("{}/transactions/commit", layout.base),
            body,
            meaning_for(Kind::Table),
        );
        self.service.change(&layout, call).await?;
        Ok(())
    }

    async fn create_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Loaded> {
        let layout = self.layout_for_new(name).await?;
        let body = amended(&request.verbatim, &[("name", name.name.as_str().into())])?;
        let url = layout.collection(Kind::View, &name.namespace);
        self.add(&layout, name, url, body).await
    }

    async fn commit_view(&self, name: &TableName, request: &CommitViewRequest) -> Result<Loaded> {
        let layout = self.layout_for_existing(Kind::View, name).await?;
        let url = layout.tabular(Kind::View, name);
        let body = commit_body(name, &request.verbatim)?;
        self.post(&layout, url, body, meaning_for(Kind::View)).await
    }

    async fn register(
        &self,
        kind: Kind,
        name: &TableName,
        request: &RegisterRequest,
    ) -> Result<Loaded> {
        let layout = self.layout_for_new(name).await?;
        if kind == Kind::Table {
            self.check_registration(name, &request.metadata_location)
                .await?;
        }
        let mut body = json!({
            "name": name.name.as_str(),
            "metadata-location": request.metadata_location,
        });
        if let Some(overwrite) = request.overwrite {
            body["overwrite"] = overwrite.into();
        }
        let route = if kind == Kind::Table {
            "register"
        } else {
            "register-view"
        };
        let url = format!("{}/{route}", layout.namespace(&name.namespace));
        let registration = self.add(&layout, name, url, body.to_string());
        registering(&self.context.custodian(), kind, request, registration).await
    }

    async fn unregister(&self, name: &TableName) -> Result<Loaded> {
        let layout = self.layout_for_existing(Kind::Table, name).await?;
        let url = format!("{}/unregister", layout.tabular(Kind::Table, name));
        self.post(&layout, url, String::new(), meaning_for(Kind::Table))
            .await
    }

    async fn list_functions(
        &self,
        namespace: &Namespace,
        page: &PageRequest,
    ) -> Result<Page<Name>> {
        self.function_names(namespace, page).await
    }

    async fn load_function(&self, name: &TableName) -> Result<LoadFunctionResult> {
        self.function(name).await
    }

    async fn undo_unfinished_release(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.put_back(kind, name).await
    }

    async fn release(&self, kind: Kind, name: &TableName, file: &str) -> Result<bool> {
        self.release_table(kind, name, file).await
    }

    async fn remove(&self, kind: Kind, name: &TableName, purge: Purge) -> Result<()> {
        self.drop_tabular(kind, name, purge).await
    }
}
