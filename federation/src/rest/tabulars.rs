//! Tables and views.

use std::collections::BTreeMap;

use async_trait::async_trait;
use nunatak_api_spec::Verbatim;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::iceberg::{
    CommitTableRequest, CommitViewRequest, CreateTableRequest, CreateViewRequest,
    LoadFunctionResult, RegisterRequest,
};
use nunatak_catalog::custody::Inquiry;
use nunatak_catalog::{
    Answer, Catalog, Directory, Error, ErrorKind, Kind, Loaded, Name, Namespace, Operation, Page,
    PageRequest, Pointer, Purge, Result, Snapshots, TableName, UpstreamAccess, Version,
    registering,
};
use nunatak_metadata::Properties;
use nunatak_storage::Location;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::Xxh3;

use super::layout::Layout;
use super::locations::redirected;
use super::{Call, Meaning, Rest, access};
use crate::fault::{Attempt, Fault};
use crate::settings::invalid;
use crate::transport::Reply;

const REFUSALS: [ErrorKind; 4] = [
    ErrorKind::BadRequest,
    ErrorKind::InvalidMetadata,
    ErrorKind::Forbidden,
    ErrorKind::Unsupported,
];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoadResult<'a> {
    metadata_location: Option<String>,
    #[serde(borrow)]
    metadata: &'a RawValue,
    config: Option<Map<String, Value>>,
    storage_credentials: Option<Vec<Offer>>,
}

#[derive(Deserialize)]
struct Offer {
    prefix: String,
    config: Map<String, Value>,
}

/// All that is read of the metadata. The rest goes to the client as it came.
#[derive(Deserialize)]
struct Places {
    location: Option<String>,
    properties: Option<Properties>,
}

pub(super) fn identifier(name: &TableName) -> Value {
    json!({"namespace": name.namespace.to_vec(), "name": name.name.as_str()})
}

pub(super) fn meaning_for(kind: Kind) -> Meaning {
    let missing = if kind == Kind::Table {
        ErrorKind::NoSuchTable
    } else {
        ErrorKind::NoSuchView
    };
    Meaning {
        missing,
        conflict: ErrorKind::CommitFailed,
    }
}

/// The client's JSON, with one field set by us.
fn amended(Verbatim(json): &Verbatim, field: &str, value: &Value) -> Result<String> {
    let amend = || {
        let (mut fields, value): (BTreeMap<String, &RawValue>, _) =
            (serde_json::from_slice(json)?, to_raw_value(value)?);
        fields.insert(field.into(), &value);
        serde_json::to_string(&fields)
    };
    amend().map_err(|error| invalid(format!("Invalid request body: {error}")))
}

/// The identifier is always the one that was authorized, whichever of it and the path the upstream goes by.
fn commit_body(name: &TableName, request: &Verbatim) -> Result<String> {
    amended(request, "identifier", &identifier(name))
}

impl Rest {
    fn may_have_credentials(&self) -> bool {
        self.service.passing.reaches(self.context.data_access)
    }

    /// Some upstreams send credentials unasked, so it is `with_credentials` that decides whether any are kept.
    fn loaded(&self, layout: &Layout, reply: &Reply, with_credentials: bool) -> Attempt<Loaded> {
        let result: LoadResult<'_> = reply.json()?;
        let json = reply.body.slice_ref(result.metadata.get().as_bytes());
        let Places {
            location,
            properties,
        } = serde_json::from_slice(&json).map_err(|_| Fault::garbled("it holds no metadata"))?;
        let config = access::texts(result.config.unwrap_or_default());
        let store_config = layout
            .store_config
            .clone()
            .into_iter()
            .chain(access::store_config(&config))
            .collect();

        let offers = result.storage_credentials.into_iter().flatten();
        let mut offered: Vec<_> = offers
            .map(|offer| StorageCredential {
                prefix: offer.prefix,
                config: access::texts(offer.config),
            })
            .collect();
        if offered.is_empty() {
            // An older upstream has only `config`.
            offered.push(StorageCredential {
                prefix: location.clone().unwrap_or_default(),
                config,
            });
        }
        offered.retain(|_| with_credentials);
        let version = result.metadata_location.as_ref().map(|file| {
            let source = self.context.stamp(file);
            let mut tag = Xxh3::new();
            [source.bytes(), &json[..]]
                .into_iter()
                .for_each(|part| tag.update(part));
            Version {
                source,
                tag: tag.digest128(),
            }
        });
        Ok(Loaded {
            folders: self.places(
                location
                    .as_deref()
                    .into_iter()
                    .chain(properties.iter().flat_map(redirected)),
            ),
            file: result.metadata_location,
            json,
            version,
            upstream_access: Some(access::upstream_access(store_config, offered)),
        })
    }

    pub(super) async fn fetch(
        &self,
        kind: Kind,
        name: &TableName,
        snapshots: Snapshots,
        with_credentials: bool,
    ) -> Result<Loaded> {
        let layout = self.layout_for_existing(kind, name).await?;
        let query = if kind == Kind::Table && snapshots == Snapshots::Referenced {
            "?snapshots=refs"
        } else {
            ""
        };
        let url = layout.tabular(kind, name) + query;
        // An ETag covers neither credentials nor the store's settings. So the first are always fetched, and
        // the second are kept only as long as the upstream's other settings.
        let request = (!with_credentials).then(|| Pointer {
            file: url.clone(),
            fingerprint: self.context.stamp(&layout.reading.to_string()),
        });
        let last = request
            .as_ref()
            .and_then(|request| self.context.cache.last_answer(request));
        let call = Call::get(url, meaning_for(kind))
            .asking_for_credentials(with_credentials)
            .unless_still(last.as_ref().map(|last| last.etag.as_str()));
        let reply = self.service.read(call).await?;
        if let Some(last) = last.filter(|_| reply.status == StatusCode::NOT_MODIFIED) {
            return Ok(last.loaded.clone());
        }
        let mut loaded = self
            .loaded(&layout, &reply, with_credentials)
            .map_err(Fault::of_read)?;
        // To the rest of the server, only a staged table has no file.
        loaded.file.get_or_insert_default();
        if let Some((request, etag)) = request.zip(reply.etag) {
            let answer = Answer {
                etag,
                loaded: loaded.clone(),
                reply_length: reply.body.len(),
            };
            self.context.cache.remember_answer(request, answer);
        }
        Ok(loaded)
    }

    /// With the caller's credentials if the upstream will give them, and with only the folders that are ours.
    async fn for_caller<F>(&self, ask: impl Fn(bool) -> F) -> Result<Loaded>
    where
        F: Future<Output = Result<Loaded>>,
    {
        let loaded = match ask(self.may_have_credentials()).await {
            // Polaris fails the whole request if it has none to give.
            Err(error) if self.may_have_credentials() && REFUSALS.contains(&error.kind) => {
                ask(false).await?
            }
            outcome => outcome?,
        };
        Ok(Loaded {
            folders: self.ours(&loaded.folders),
            ..loaded
        })
    }

    /// Never asks for credentials: an upstream that fails to give them has by then made the change.
    async fn post(
        &self,
        layout: &Layout,
        url: String,
        body: String,
        meaning: Meaning,
    ) -> Result<Loaded> {
        let reply = self
            .service
            .change(layout, Call::post(url, body, meaning))
            .await?;
        let loaded = self
            .loaded(layout, &reply, false)
            .map_err(Fault::of_change)?;
        Ok(Loaded {
            folders: self.ours(&loaded.folders),
            ..loaded
        })
    }

    /// Creates or registers.
    async fn add(
        &self,
        layout: &Layout,
        name: &TableName,
        url: String,
        body: String,
    ) -> Result<Loaded> {
        let added = self
            .post(layout, url, body, Meaning::NAMESPACE)
            .await
            .map_err(in_usual_words(name))?;
        let upstream_access = self
            .upstream_access(name)
            .await
            .ok()
            .flatten()
            .or(added.upstream_access);
        Ok(Loaded {
            upstream_access,
            ..added
        })
    }

    async fn stage(&self, layout: &Layout, name: &TableName, body: &str) -> Result<Loaded> {
        let ask = |with_credentials| async move {
            let call = Call::post(
                layout.collection(Kind::Table, &name.namespace),
                body.to_owned(),
                Meaning::NAMESPACE,
            );
            let reply = self
                .service
                .read(call.asking_for_credentials(with_credentials))
                .await?;
            self.loaded(layout, &reply, with_credentials)
                .map_err(Fault::of_read)
        };
        let staged = self.for_caller(ask).await.map_err(in_usual_words(name))?;
        if let Ok(Places {
            location: Some(location),
            ..
        }) = serde_json::from_slice(&staged.json)
        {
            self.places([location.as_str()])
                .iter()
                .for_each(|place| self.service.cleared.add(name, place));
        }
        // Some upstreams name a file that they have not written.
        Ok(Loaded {
            file: None,
            version: None,
            ..staged
        })
    }
}

/// Clients match on how a missing namespace is reported.
fn in_usual_words(name: &TableName) -> impl Fn(Error) -> Error {
    |error| {
        if error.kind == ErrorKind::NoSuchNamespace {
            Error::no_such_namespace(&name.namespace)
        } else {
            error
        }
    }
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

    /// Polaris lists the tables that Snowflake has synced to it like any others, and only a commit tells them apart.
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

    /// Not with `HEAD`, which many upstreams lack, and whose 404 cannot be told from a missing route.
    async fn check_exists(&self, kind: Kind, name: &TableName) -> Result<()> {
        self.fetch(kind, name, Snapshots::Referenced, false)
            .await
            .map(drop)
    }

    async fn load(&self, kind: Kind, name: &TableName, snapshots: Snapshots) -> Result<Loaded> {
        self.for_caller(|with_credentials| self.fetch(kind, name, snapshots, with_credentials))
            .await
    }

    async fn folders(&self, name: &TableName) -> Result<(String, Vec<Location>)> {
        let Loaded { file, folders, .. } = self
            .fetch(Kind::Table, name, Snapshots::Referenced, false)
            .await?;
        Ok((file.unwrap_or_default(), self.ours(&folders)))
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
        let asked: Vec<_> = request
            .location
            .as_deref()
            .into_iter()
            .chain(request.properties.iter().flat_map(redirected))
            .collect();
        self.check_unclaimed(name, &asked).await?;
        // The catalog's defaults have been added to the properties.
        let body = amended(
            &request.verbatim,
            "properties",
            &json!(request.properties.clone().unwrap_or_default()),
        )?;
        match request.stage_create {
            Some(true) => self.stage(&layout, name, &body).await,
            _ => {
                self.add(
                    &layout,
                    name,
                    layout.collection(Kind::Table, &name.namespace),
                    body,
                )
                .await
            }
        }
    }

    async fn commit_table(&self, name: &TableName, request: &CommitTableRequest) -> Result<Loaded> {
        let layout = self.layout_for_existing(Kind::Table, name).await?;
        self.check_commit(name, request).await?;
        self.post(
            &layout,
            layout.tabular(Kind::Table, name),
            commit_body(name, &request.verbatim)?,
            meaning_for(Kind::Table),
        )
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
        self.service.change(&layout, call).await.map(drop)
    }

    async fn create_view(&self, name: &TableName, request: &CreateViewRequest) -> Result<Loaded> {
        let layout = self.layout_for_new(name).await?;
        let body = amended(&request.verbatim, "name", &name.name.as_str().into())?;
        self.add(
            &layout,
            name,
            layout.collection(Kind::View, &name.namespace),
            body,
        )
        .await
    }

    async fn commit_view(&self, name: &TableName, request: &CommitViewRequest) -> Result<Loaded> {
        let layout = self.layout_for_existing(Kind::View, name).await?;
        self.post(
            &layout,
            layout.tabular(Kind::View, name),
            commit_body(name, &request.verbatim)?,
            meaning_for(Kind::View),
        )
        .await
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
        let mut body = Map::from_iter([
            ("name".into(), name.name.as_str().into()),
            (
                "metadata-location".into(),
                request.metadata_location.as_str().into(),
            ),
        ]);
        body.extend(
            request
                .overwrite
                .map(|overwrite| ("overwrite".into(), overwrite.into())),
        );
        let route = if kind == Kind::Table {
            "register"
        } else {
            "register-view"
        };
        let url = format!("{}/{route}", layout.namespace(&name.namespace));
        let registration = self.add(&layout, name, url, Value::from(body).to_string());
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
