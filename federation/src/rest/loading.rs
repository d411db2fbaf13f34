//! The calls to a REST upstream that return a table's or a view's metadata, and the reading of
//! their replies.

use nunatak_api_spec::delegation::StorageCredential;
use nunatak_catalog::{
    Answer, Catalog, Error, ErrorKind, Kind, Loaded, Pointer, Result, Snapshots, TableName,
    Version, cpu,
};
use nunatak_metadata::Properties;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::Xxh3;

use super::layout::Layout;
use super::locations::write_paths_in;
use super::tabulars::meaning_for;
use super::{Call, Rest, StatusMeaning, access};
use crate::fault::{Attempt, Fault};
use crate::transport::Reply;

/// The errors with which an upstream may answer a request for credentials that it cannot give.
const REFUSALS: [ErrorKind; 4] = [
    ErrorKind::BadRequest,
    ErrorKind::InvalidMetadata,
    ErrorKind::Forbidden,
    ErrorKind::Unsupported,
];

/// The reply to a load, a create or a commit.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoadResult<'a> {
    metadata_location: Option<String>,
    #[serde(borrow)]
    metadata: &'a RawValue,
    config: Option<Map<String, Value>>,
    storage_credentials: Option<Vec<Offer>>,
}

/// A storage credential as the upstream sent it.
#[derive(Deserialize)]
struct Offer {
    prefix: String,
    config: Map<String, Value>,
}

/// The only parts of the metadata that we read. The whole goes to the client as it came.
#[derive(Deserialize)]
struct MetadataLocations {
    location: Option<String>,
    properties: Option<Properties>,
}

impl Rest {
    pub(super) fn may_have_credentials(&self) -> bool {
        self.service.recipients.include(self.context.data_access)
            || self.gets_table_bucket_credential()
    }

    /// Reads a reply that holds metadata. Some upstreams send credentials unasked, so
    /// `with_credentials` decides whether any are kept.
    fn loaded(&self, layout: &Layout, reply: &Reply, with_credentials: bool) -> Attempt<Loaded> {
        let result: LoadResult<'_> = reply.json()?;
        let json = reply.body.slice_ref(result.metadata.get().as_bytes());
        let MetadataLocations {
            location,
            properties,
        } = cpu::run(json.len(), || serde_json::from_slice(&json))
            .map_err(|_| Fault::garbled("it holds no metadata"))?;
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
            // An older upstream puts its credential into `config`.
            offered.push(StorageCredential {
                prefix: location.clone().unwrap_or_default(),
                config,
            });
        }
        if !with_credentials {
            offered.clear();
        }
        let version = result.metadata_location.as_ref().map(|file| {
            let source = self.context.stamp(file);
            let mut tag = Xxh3::new();
            tag.update(source.bytes());
            tag.update(&json);
            Version {
                source,
                tag: tag.digest128(),
            }
        });
        let write_paths = properties.iter().flat_map(write_paths_in);
        Ok(Loaded {
            folders: self.resolved(location.as_deref().into_iter().chain(write_paths)),
            file: result.metadata_location,
            json,
            version,
            upstream_access: Some(access::upstream_access(store_config, offered)),
        })
    }

    /// Loads a table or view, with all its folders. The upstream is asked every time, but may
    /// answer that our cached reply still holds.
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
        // An ETag covers neither credentials nor the store's settings. So a reply with credentials
        // is never cached, and any other only until `/v1/config` is read again.
        let request = if with_credentials {
            None
        } else {
            Some(Pointer {
                file: url.clone(),
                fingerprint: self.context.stamp(&layout.reading.to_string()),
            })
        };
        let last = request
            .as_ref()
            .and_then(|request| self.context.cache.last_answer(request));
        let call = Call::get(url, meaning_for(kind))
            .asking_for_credentials(with_credentials)
            .if_none_match(last.as_ref().map(|last| last.etag.as_str()));
        let reply = self.service.read(call).await?;
        if reply.status == StatusCode::NOT_MODIFIED
            && let Some(last) = last
        {
            return Ok(last.loaded.clone());
        }
        let mut loaded = self
            .loaded(&layout, &reply, with_credentials)
            .map_err(Fault::into_read_error)?;
        if with_credentials {
            self.add_table_bucket_credential(&mut loaded, &reply)
                .await?;
        }
        // The rest of the server takes a table without a file for a staged one, which this is not.
        loaded.file.get_or_insert_default();
        if let Some(request) = request
            && let Some(etag) = reply.etag
        {
            let answer = Answer {
                etag,
                loaded: loaded.clone(),
                reply_length: reply.body.len(),
            };
            self.context.cache.remember_answer(request, answer);
        }
        Ok(loaded)
    }

    /// Gets metadata for the caller, with credentials if the caller may have them and the upstream
    /// will give them. `ask` makes the call, and takes whether to ask for credentials. The result
    /// names only the folders that our storage settings reach.
    pub(super) async fn for_caller<F>(&self, ask: impl Fn(bool) -> F) -> Result<Loaded>
    where
        F: Future<Output = Result<Loaded>>,
    {
        let loaded = match ask(self.may_have_credentials()).await {
            // Polaris fails the whole request if it has no credentials to give.
            Err(error) if self.may_have_credentials() && REFUSALS.contains(&error.kind) => {
                ask(false).await?
            }
            outcome => outcome?,
        };
        Ok(Loaded {
            folders: self.reachable(&loaded.folders),
            ..loaded
        })
    }

    /// Sends a change whose reply holds metadata. It never asks for credentials, because an
    /// upstream that fails to give them has by then made the change.
    pub(super) async fn post(
        &self,
        layout: &Layout,
        url: String,
        body: String,
        meaning: StatusMeaning,
    ) -> Result<Loaded> {
        let reply = self
            .service
            .change(layout, Call::post(url, body, meaning))
            .await?;
        let loaded = self
            .loaded(layout, &reply, false)
            .map_err(Fault::into_change_error)?;
        Ok(Loaded {
            folders: self.reachable(&loaded.folders),
            ..loaded
        })
    }

    /// Creates or registers a table or view. Credentials are fetched by a load of their own, whose
    /// failure does not fail the change.
    pub(super) async fn add(
        &self,
        layout: &Layout,
        name: &TableName,
        url: String,
        body: String,
    ) -> Result<Loaded> {
        let added = self
            .post(layout, url, body, StatusMeaning::NAMESPACE)
            .await
            .map_err(with_standard_message(name))?;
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

    /// Stages a create, and remembers that the location which the upstream chose is this table's.
    pub(super) async fn stage(
        &self,
        layout: &Layout,
        name: &TableName,
        body: &str,
    ) -> Result<Loaded> {
        let ask = |with_credentials| async move {
            let call = Call::post(
                layout.collection(Kind::Table, &name.namespace),
                body.to_owned(),
                StatusMeaning::NAMESPACE,
            );
            let reply = self
                .service
                .read(call.asking_for_credentials(with_credentials))
                .await?;
            self.loaded(layout, &reply, with_credentials)
                .map_err(Fault::into_read_error)
        };
        let staged = self
            .for_caller(ask)
            .await
            .map_err(with_standard_message(name))?;
        if let Ok(MetadataLocations {
            location: Some(location),
            ..
        }) = serde_json::from_slice(&staged.json)
        {
            for place in self.resolved([location.as_str()]) {
                self.service.cleared.add(name, &place);
            }
        }
        // Some upstreams name a file that they have not written.
        Ok(Loaded {
            file: None,
            version: None,
            ..staged
        })
    }
}

/// Rewords an upstream's error about a missing namespace, because clients match on those words.
fn with_standard_message(name: &TableName) -> impl Fn(Error) -> Error {
    |error| {
        if error.kind == ErrorKind::NoSuchNamespace {
            Error::no_such_namespace(&name.namespace)
        } else {
            error
        }
    }
}
