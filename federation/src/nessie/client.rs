//! Reads and commits on one reference, through the routes of Nessie's API.

use nunatak_api_spec::management::AuthenticationType;
use nunatak_catalog::{
    Error, ErrorKind, Kind, Namespace, Result, SwapOutcome, TableName, url_segment,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::Settings;
use crate::fault::Fault;
use crate::rest::{Call, Profile, Service, StatusMeaning, root_of};
use crate::settings::invalid;
use crate::transport::all_pages;

pub(super) const NAMESPACE: &str = "NAMESPACE";
const MAX_KEY_ELEMENTS: usize = 20;
const MAX_KEY_LENGTH: usize = 500;
/// No route that is used here answers 404 for missing content. So a 404 means that the reference or
/// the address is wrong, which is no fault of the caller's.
const STATUS_MEANING: StatusMeaning = StatusMeaning {
    missing: ErrorKind::BadGateway,
    conflict: ErrorKind::CommitFailed,
};

pub(super) fn content_type(kind: Kind) -> &'static str {
    if kind == Kind::View {
        "ICEBERG_VIEW"
    } else {
        "ICEBERG_TABLE"
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Key {
    pub elements: Vec<String>,
}

impl Key {
    /// Whether the key is within Nessie's limits. A longer key cannot exist, so it is not asked
    /// for.
    fn is_possible(&self) -> bool {
        let length: usize = self
            .elements
            .iter()
            .map(|element| element.encode_utf16().count())
            .sum();
        self.elements.len() <= MAX_KEY_ELEMENTS && length <= MAX_KEY_LENGTH
    }
}

impl From<&Namespace> for Key {
    fn from(namespace: &Namespace) -> Self {
        Self {
            elements: namespace.to_vec(),
        }
    }
}

impl From<&TableName> for Key {
    fn from(name: &TableName) -> Self {
        Self {
            elements: name
                .namespace
                .levels()
                .chain([name.name.as_str()])
                .map(str::to_owned)
                .collect(),
        }
    }
}

/// What a key stands for. It is kept as JSON, because a rename sends it back whole.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Content(pub Value);

impl Content {
    /// Returns the kind and the metadata file, if this is an Iceberg table or view.
    pub fn iceberg(&self) -> Option<(Kind, &str)> {
        let kind = [Kind::Table, Kind::View]
            .into_iter()
            .find(|kind| self.0["type"] == content_type(*kind))?;
        Some((kind, self.0["metadataLocation"].as_str()?))
    }

    pub fn is_namespace(&self) -> bool {
        self.0["type"] == NAMESPACE
    }
}

#[derive(Deserialize)]
pub(super) struct KeyedContent {
    #[serde(alias = "name")]
    pub key: Key,
    #[serde(default)]
    pub content: Content,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(rename = "type")]
    kind: String,
    hash: String,
}

/// The contents of some keys, as of one commit. A key that has no content is left out.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reading {
    #[serde(default)]
    contents: Vec<KeyedContent>,
    effective_reference: Reference,
}

impl Reading {
    pub fn get(&self, key: impl Into<Key>) -> Option<&Content> {
        let key = key.into();
        self.contents
            .iter()
            .find(|found| found.key == key)
            .map(|found| &found.content)
    }

    pub fn namespace(&self, namespace: &Namespace) -> Result<&Content> {
        self.get(namespace)
            .filter(|content| content.is_namespace())
            .ok_or_else(|| Error::no_such_namespace(namespace))
    }
}

/// One operation of a commit.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "UPPERCASE")]
pub(super) enum Step {
    Put {
        key: Key,
        content: Content,
    },
    Delete {
        key: Key,
    },
    /// Requires that nobody has changed the key.
    Unchanged {
        key: Key,
    },
}

pub(super) struct Client {
    service: Service,
    /// The reference's address, ending in `@` so that a commit's hash can follow.
    tree: String,
    is_branch: OnceCell<bool>,
}

impl Client {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        use AuthenticationType::{Basic, Bearer, Implicit, OAuth};
        settings.require_authentication(
            &[Implicit, Bearer, OAuth, Basic],
            "IMPLICIT, BEARER, OAUTH or BASIC",
        )?;
        if settings.authentication_type() == OAuth {
            settings.required(
                "tokenUri: Nessie issues no tokens itself",
                settings.login().token_uri.as_ref(),
            )?;
        }
        let root = match root_of(settings, settings.config.target.uri.as_ref())? {
            // An address whose only slashes are those of `://` has no path.
            origin if origin.matches('/').count() == 2 => origin + "/api/v2",
            api if api.ends_with("/api") => api + "/v2",
            whole => whole,
        };
        let reference = settings
            .config
            .target
            .reference
            .as_deref()
            .unwrap_or("main")
            .trim();
        let is_plain = reference
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "./_-".contains(c));
        if !is_plain
            || !reference.starts_with(|c: char| c.is_ascii_alphabetic())
            || reference.contains("..")
        {
            return Err(invalid("reference must be the name of a branch or a tag"));
        }
        Ok(Self {
            tree: format!("{root}/trees/{}@", url_segment(reference)),
            service: Service::new(
                settings,
                Profile {
                    roots: vec![root],
                    ..Profile::default()
                },
            )?,
            is_branch: OnceCell::new(),
        })
    }

    async fn get<T: serde::de::DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.service
            .read(call)
            .await?
            .json()
            .map_err(Fault::into_read_error)
    }

    async fn head(&self) -> Result<Reference> {
        #[derive(Deserialize)]
        struct Reply {
            reference: Reference,
        }
        Ok(self
            .get::<Reply>(Call::get(self.tree.clone(), STATUS_MEANING))
            .await?
            .reference)
    }

    pub async fn is_branch(&self) -> Result<bool> {
        self.is_branch
            .get_or_try_init(|| async { Ok(self.head().await?.kind == "BRANCH") })
            .await
            .copied()
    }

    /// Reads keys as of the reference's latest commit.
    pub async fn read(&self, mut keys: Vec<Key>) -> Result<Reading> {
        keys.retain(Key::is_possible);
        keys.sort_by(|a, b| a.elements.cmp(&b.elements));
        keys.dedup();
        if keys.is_empty() {
            return Ok(Reading {
                contents: Vec::new(),
                effective_reference: self.head().await?,
            });
        }
        let body = json!({"requestedKeys": keys}).to_string();
        self.get(Call::post(
            format!("{}/contents", self.tree),
            body,
            STATUS_MEANING,
        ))
        .await
    }

    /// Lists the names directly in a namespace, as of the same commit as `at`. With `of_type`, only
    /// content of that type is listed.
    pub async fn children(
        &self,
        at: &Reading,
        parent: Option<&Namespace>,
        of_type: Option<&'static str>,
    ) -> Result<Vec<String>> {
        let levels = parent.map(Namespace::to_vec).unwrap_or_default();
        // The filter gives only the depth. Names are compared below, because Nessie's filters get
        // some characters wrong.
        let mut filter = format!("size(entry.keyElements) == {}", levels.len() + 1);
        if let Some(name) = of_type {
            filter += &format!(" && entry.contentType == '{name}'");
        }
        let mut query = format!("filter={}", url_segment(&filter));
        // A prefix spares Nessie going through every key. It is sent only if it needs no escaping,
        // because that differs between Nessie's versions.
        let is_plain =
            |level: &String| level.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !levels.is_empty() && levels.iter().all(is_plain) {
            query.extend(["&prefix-key=", &levels.join(".")]);
        }
        let keys = self
            .entries(at, &query)
            .await?
            .into_iter()
            .map(|entry| entry.key.elements);
        Ok(keys
            .filter(|key| key.starts_with(&levels))
            .filter_map(|mut key| key.pop())
            .collect())
    }

    /// Lists every key of the reference, with its content.
    pub async fn everything(&self) -> Result<Vec<KeyedContent>> {
        self.entries(&self.read(Vec::new()).await?, "content=true")
            .await
    }

    async fn entries(&self, at: &Reading, query: &str) -> Result<Vec<KeyedContent>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listing {
            entries: Vec<KeyedContent>,
            #[serde(default)]
            has_more: bool,
            token: Option<String>,
        }
        let url = &format!(
            "{}{}/entries?max-records=1000&{query}",
            self.tree,
            url_segment(&at.effective_reference.hash)
        );
        all_pages(|token| async move {
            let after = token
                .map(|token| format!("&page-token={}", url_segment(&token)))
                .unwrap_or_default();
            let page: Listing = self
                .get(Call::get(format!("{url}{after}"), STATUS_MEANING))
                .await?;
            let next = if page.has_more { page.token } else { None };
            Ok((page.entries, next))
        })
        .await
    }

    /// Commits the steps. It reports a conflict if one of their keys has changed since `base` was
    /// read. Changes to other keys do not matter.
    pub async fn commit(
        &self,
        base: &Reading,
        message: &str,
        steps: &[Step],
    ) -> Result<SwapOutcome> {
        let url = format!(
            "{}{}/history/commit",
            self.tree,
            url_segment(&base.effective_reference.hash)
        );
        let body =
            json!({"commitMeta": {"message": message, "author": "nunatak"}, "operations": steps});
        let call = Call::post(url, body.to_string(), STATUS_MEANING);
        match self.service.send(&call).await {
            Ok(_) => Ok(SwapOutcome::Committed),
            Err(Fault::Definite(error)) if error.kind == ErrorKind::CommitFailed => {
                Ok(SwapOutcome::Conflict)
            }
            Err(fault) => fault.into_swap_outcome(),
        }
    }
}
