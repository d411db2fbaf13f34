//! Unity's own API, which pages its listings and knows Delta tables.

use async_trait::async_trait;
use nunatak_api_spec::StringMap;
use nunatak_api_spec::delegation::StorageCredential;
use nunatak_api_spec::generic::GenericRecord;
use nunatak_catalog::{
    DELTA, Error, ErrorKind, GenericChanges, Kind, LoadedGeneric, Namespace, Operation, Result,
    TableName, is_delta, url_segment,
};
use nunatak_storage::Access;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{OPEN_SOURCE, credentials};
use crate::fault::Fault;
use crate::rest::{Call, Meaning, NativeApi, Service, upstream_access};
use crate::transport::all_pages;

/// Up to 0.6, the open-source server's Iceberg listings look at only this many entries.
const LISTING_LIMIT: usize = 100;
const ON_TABLE: Meaning = Meaning {
    missing: ErrorKind::NoSuchTable,
    conflict: ErrorKind::CommitFailed,
};

pub(super) struct Native {
    pub api: String,
    pub catalog: String,
}

/// A table, or the name of a schema.
#[derive(Deserialize)]
struct Info {
    name: String,
    table_id: Option<String>,
    table_type: Option<String>,
    data_source_format: Option<String>,
    storage_location: Option<String>,
    comment: Option<String>,
    properties: Option<StringMap>,
}

#[derive(Deserialize)]
struct Listing {
    #[serde(alias = "schemas")]
    tables: Option<Vec<Info>>,
    next_page_token: Option<String>,
}

impl Info {
    /// Unity deletes the files of a managed table that is dropped. A type that we do not know may be like that too.
    fn is_external(&self) -> bool {
        self.table_type.as_deref() == Some("EXTERNAL")
    }

    fn is_delta(&self) -> bool {
        self.data_source_format.as_deref().is_some_and(is_delta)
    }
}

impl Native {
    /// The schemas, or the tables in one.
    async fn entries(&self, service: &Service, namespace: Option<&Namespace>) -> Result<Vec<Info>> {
        let list = if namespace.is_some() {
            "tables"
        } else {
            "schemas"
        };
        let schema = namespace
            .map(|name| format!("&schema_name={}", url_segment(name.path())))
            .unwrap_or_default();
        let url = &format!(
            "{}/{list}?catalog_name={}{schema}",
            self.api,
            url_segment(&self.catalog)
        );
        all_pages(|token| async move {
            let after = token
                .map(|token| format!("&page_token={}", url_segment(&token)))
                .unwrap_or_default();
            let reply = service
                .read(Call::get(format!("{url}{after}"), Meaning::NAMESPACE))
                .await?;
            let page: Listing = reply.json().map_err(Fault::of_read)?;
            Ok((page.tables.unwrap_or_default(), page.next_page_token))
        })
        .await
    }

    fn url_of(&self, name: &TableName) -> String {
        format!(
            "{}/tables/{}",
            self.api,
            url_segment(&format!("{}.{name}", self.catalog))
        )
    }

    async fn table(&self, service: &Service, name: &TableName) -> Result<Info> {
        service
            .read(Call::get(self.url_of(name), ON_TABLE))
            .await?
            .json()
            .map_err(Fault::of_read)
    }

    async fn delta_table(&self, service: &Service, name: &TableName) -> Result<Info> {
        let info = self.table(service, name).await?;
        Some(info)
            .filter(Info::is_delta)
            .ok_or_else(|| Error::no_such(Kind::Generic, name))
    }

    /// Unity refuses for a table that it has no keys to, and the catalog's own storage settings may then do.
    async fn credential(
        &self,
        service: &Service,
        table: &Info,
        access: Access,
    ) -> Result<Option<StringMap>> {
        let Some(location) = table
            .storage_location
            .as_ref()
            .filter(|folder| !folder.starts_with("file:"))
        else {
            return Ok(None);
        };
        let operation = if access == Access::Read {
            "READ"
        } else {
            "READ_WRITE"
        };
        let body = json!({"table_id": table.table_id, "operation": operation}).to_string();
        match service
            .read(Call::post(
                format!("{}/temporary-table-credentials", self.api),
                body,
                ON_TABLE,
            ))
            .await
        {
            Ok(reply) => Ok(credentials::settings(
                &reply.json::<Value>().map_err(Fault::of_read)?,
                location,
            )),
            Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
            Err(error) => {
                tracing::debug!(table.name, %error, "Unity gives no credentials");
                Ok(None)
            }
        }
    }
}

#[async_trait]
impl NativeApi for Native {
    async fn overlooked(
        &self,
        service: &Service,
        namespace: Option<&Namespace>,
        listed: &[String],
    ) -> Result<Vec<String>> {
        // Tables of other formats count against the limit too, so a short list of tables proves nothing.
        if !service.layout().await?.root.ends_with(OPEN_SOURCE)
            || (namespace.is_none() && listed.len() != LISTING_LIMIT)
        {
            return Ok(Vec::new());
        }
        let beyond = self
            .entries(service, namespace)
            .await?
            .into_iter()
            .skip(LISTING_LIMIT);
        Ok(beyond
            .map(|entry| entry.name)
            .filter(|name| !listed.contains(name))
            .collect())
    }

    async fn generic_names(&self, service: &Service, namespace: &Namespace) -> Result<Vec<String>> {
        let tables = self.entries(service, Some(namespace)).await?;
        Ok(tables
            .into_iter()
            .filter(Info::is_delta)
            .map(|table| table.name)
            .collect())
    }

    async fn locations(&self, service: &Service, namespace: &Namespace) -> Result<Vec<String>> {
        let tables = self.entries(service, Some(namespace)).await?;
        Ok(tables
            .into_iter()
            .filter_map(|table| table.storage_location)
            .collect())
    }

    async fn is_external_table(&self, service: &Service, name: &TableName) -> Result<bool> {
        match self.table(service, name).await {
            Err(error) if error.kind == ErrorKind::NoSuchTable => {
                Err(Error::no_such(Kind::Table, name))
            }
            table => Ok(table?.is_external()),
        }
    }

    async fn load_generic(
        &self,
        service: &Service,
        name: &TableName,
        access: Option<Access>,
    ) -> Result<LoadedGeneric> {
        let table = self.delta_table(service, name).await?;
        let own_credential = self.credential(service, &table, Access::Read).await?;
        let callers = match access {
            None => None,
            Some(Access::Read) => own_credential.clone(),
            // Where Unity lets the server only read, the catalog's own keys must not give more.
            Some(access) => self
                .credential(service, &table, access)
                .await?
                .or_else(|| own_credential.clone()),
        };
        let Info {
            storage_location: base_location,
            comment: doc,
            properties,
            ..
        } = table;
        Ok(LoadedGeneric {
            upstream_access: callers.zip(base_location.clone()).map(|(config, prefix)| {
                upstream_access(StringMap::new(), vec![StorageCredential { prefix, config }])
            }),
            own_credential,
            record: GenericRecord {
                format: DELTA.into(),
                base_location,
                doc,
                properties: properties.unwrap_or_default(),
            },
        })
    }

    /// Through its Delta API, which older servers lack.
    async fn update_generic(
        &self,
        service: &Service,
        name: &TableName,
        changes: &GenericChanges,
    ) -> Result<()> {
        let table = self.delta_table(service, name).await?;
        let set = changes.properties.updates();
        let removed = changes.properties.removals();
        let updates = [
            (!set.is_empty()).then(|| json!({"action": "set-properties", "updates": set})),
            (!removed.is_empty())
                .then(|| json!({"action": "remove-properties", "removals": removed})),
            changes
                .doc
                .as_ref()
                .map(|doc| json!({"action": "set-table-comment", "comment": doc})),
        ];
        let updates: Vec<_> = updates.into_iter().flatten().collect();
        if updates.is_empty() {
            return Ok(());
        }
        let body = json!({"requirements": [{"type": "assert-table-uuid", "uuid": table.table_id}], "updates": updates});
        let [catalog, schema, own] =
            [&self.catalog, name.namespace.path(), name.name.as_str()].map(url_segment);
        let url = format!(
            "{}/delta/v1/catalogs/{catalog}/schemas/{schema}/tables/{own}",
            self.api
        );
        let call = Call::post(
            url,
            body.to_string(),
            Meaning {
                missing: ErrorKind::Unsupported,
                ..ON_TABLE
            },
        );
        service
            .send(&call)
            .await
            .map(drop)
            .map_err(|fault| match fault.of_change() {
                error if error.kind == ErrorKind::Unsupported => {
                    Error::unsupported(Operation::Commit(Kind::Generic))
                }
                error => error,
            })
    }

    async fn drop_generic(&self, service: &Service, name: &TableName) -> Result<()> {
        if !self.delta_table(service, name).await?.is_external() {
            return Err(ErrorKind::Unsupported.with(format!(
                "Unity would delete the data of {name}, which is no external table; drop it there"
            )));
        }
        service
            .send(&Call::delete(self.url_of(name), ON_TABLE))
            .await
            .map(drop)
            .map_err(Fault::of_change)
    }
}
