//! Unity's own API, which knows Delta tables, and whose listings have pages and so are complete.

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
use crate::rest::{Call, NativeApi, Service, StatusMeaning, upstream_access};
use crate::transport::all_pages;

/// Up to version 0.6, the open-source server's Iceberg listings look at only this many entries.
const LISTING_LIMIT: usize = 100;
const ON_TABLE: StatusMeaning = StatusMeaning {
    missing: ErrorKind::NoSuchTable,
    conflict: ErrorKind::CommitFailed,
};

pub(super) struct Native {
    /// The address below which the API's routes lie.
    pub api: String,
    pub catalog: String,
}

/// Unity's description of a table. Of a schema, only the name is read.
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
    /// Whether a drop leaves the table's files. Unity deletes those of a managed table, and may do
    /// the same for a type that we do not know.
    fn is_external(&self) -> bool {
        self.table_type.as_deref() == Some("EXTERNAL")
    }

    fn is_delta(&self) -> bool {
        self.data_source_format.as_deref().is_some_and(is_delta)
    }
}

impl Native {
    /// Lists the tables of every format in a namespace, or the schemas if `namespace` is `None`.
    async fn entries(&self, service: &Service, namespace: Option<&Namespace>) -> Result<Vec<Info>> {
        // Databricks divides a listing into pages only if it is given `max_results`, where zero
        // leaves their size to it.
        let catalog = format!("catalog_name={}&max_results=0", url_segment(&self.catalog));
        let url = &match namespace {
            Some(schema) => format!(
                "{}/tables?{catalog}&schema_name={}&omit_columns=true&omit_properties=true",
                self.api,
                url_segment(schema.path())
            ),
            None => format!("{}/schemas?{catalog}", self.api),
        };
        all_pages(|token| async move {
            let after = token
                .map(|token| format!("&page_token={}", url_segment(&token)))
                .unwrap_or_default();
            let reply = service
                .read(Call::get(format!("{url}{after}"), StatusMeaning::NAMESPACE))
                .await?;
            let page: Listing = reply.json().map_err(Fault::into_read_error)?;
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
            .map_err(Fault::into_read_error)
    }

    async fn delta_table(&self, service: &Service, name: &TableName) -> Result<Info> {
        let info = self.table(service, name).await?;
        if info.is_delta() {
            Ok(info)
        } else {
            Err(Error::no_such(Kind::Generic, name))
        }
    }

    /// Asks Unity for a table's credential. A refusal gives `None` and no error: Unity refuses for
    /// a table that it has no keys to, and the catalog's own storage settings may reach that table.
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
        let url = format!("{}/temporary-table-credentials", self.api);
        match service.read(Call::post(url, body, ON_TABLE)).await {
            Ok(reply) => {
                let reply: Value = reply.json().map_err(Fault::into_read_error)?;
                Ok(credentials::settings(&reply, location))
            }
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
        let is_open_source = service.layout().await?.root.ends_with(OPEN_SOURCE);
        // Only a list of namespaces shows by its length whether it was cut short. Tables of other
        // formats count against the limit too, so a short list of tables proves nothing.
        let is_complete = namespace.is_none() && listed.len() != LISTING_LIMIT;
        if !is_open_source || is_complete {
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
        let callers_credential = match access {
            None => None,
            Some(Access::Read) => own_credential.clone(),
            // If Unity lets the server only read, the caller gets that credential. With none, it
            // would get one from the catalog's own keys, which might allow more.
            Some(access) => self
                .credential(service, &table, access)
                .await?
                .or_else(|| own_credential.clone()),
        };
        let mut callers_access = None;
        if let Some(config) = callers_credential
            && let Some(prefix) = table.storage_location.clone()
        {
            let credential = StorageCredential { prefix, config };
            callers_access = Some(upstream_access(StringMap::new(), vec![credential]));
        }
        Ok(LoadedGeneric {
            upstream_access: callers_access,
            own_credential,
            record: GenericRecord {
                format: DELTA.into(),
                base_location: table.storage_location,
                doc: table.comment,
                properties: table.properties.unwrap_or_default(),
            },
        })
    }

    /// This uses Unity's Delta API. Older servers lack it, so a 404 means that it is unsupported.
    async fn update_generic(
        &self,
        service: &Service,
        name: &TableName,
        changes: &GenericChanges,
    ) -> Result<()> {
        let table = self.delta_table(service, name).await?;
        let set = changes.properties.updates();
        let removed = changes.properties.removals();
        let mut updates = Vec::new();
        if !set.is_empty() {
            updates.push(json!({"action": "set-properties", "updates": set}));
        }
        if !removed.is_empty() {
            updates.push(json!({"action": "remove-properties", "removals": removed}));
        }
        if let Some(doc) = &changes.doc {
            updates.push(json!({"action": "set-table-comment", "comment": doc}));
        }
        if updates.is_empty() {
            return Ok(());
        }
        let same_table = json!({"type": "assert-table-uuid", "uuid": table.table_id});
        let body = json!({"requirements": [same_table], "updates": updates});
        let catalog = url_segment(&self.catalog);
        let schema = url_segment(name.namespace.path());
        let own = url_segment(name.name.as_str());
        let url = format!(
            "{}/delta/v1/catalogs/{catalog}/schemas/{schema}/tables/{own}",
            self.api
        );
        let meaning = StatusMeaning {
            missing: ErrorKind::Unsupported,
            ..ON_TABLE
        };
        let call = Call::post(url, body.to_string(), meaning);
        match service.send(&call).await.map_err(Fault::into_change_error) {
            Ok(_) => Ok(()),
            Err(error) if error.kind == ErrorKind::Unsupported => {
                Err(Error::unsupported(Operation::Commit(Kind::Generic)))
            }
            Err(error) => Err(error),
        }
    }

    async fn drop_generic(&self, service: &Service, name: &TableName) -> Result<()> {
        if !self.delta_table(service, name).await?.is_external() {
            return Err(ErrorKind::Unsupported.with(format!(
                "Unity would delete the data of {name}, which is no external table; drop it there"
            )));
        }
        let call = Call::delete(self.url_of(name), ON_TABLE);
        service
            .send(&call)
            .await
            .map_err(Fault::into_change_error)?;
        Ok(())
    }
}
