//! An HTTP client for one caller, and assertions on its replies.

use std::fs::File;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use reqwest::header::HeaderMap;

use super::{Value, commit, json, table, text};

static HTTP: LazyLock<reqwest::blocking::Client> = LazyLock::new(|| {
    // Connections are not pooled, because ports are reused as other tests' servers come and go.
    let builder = reqwest::blocking::Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0);
    builder
        .timeout(std::time::Duration::from_secs(120))
        .tls_certs_only([])
        .build()
        .unwrap()
});

/// Appends a request and its reply to the file that `NUNATAK_TEST_REPLIES` names, if it is set.
/// `tests/api/test_specification.py` checks that file against the specifications afterwards.
fn keep_for_validation(exchange: &Value) {
    static FILE: LazyLock<Option<Mutex<File>>> = LazyLock::new(|| {
        let path = std::env::var_os("NUNATAK_TEST_REPLIES")?;
        let file = File::options().create(true).append(true).open(path);
        Some(Mutex::new(file.unwrap()))
    });
    if let Some(file) = &*FILE {
        file.lock()
            .unwrap()
            .write_all(format!("{exchange}\n").as_bytes())
            .unwrap();
    }
}

/// One caller at one catalog of one server.
#[derive(Clone)]
pub struct Client {
    pub origin: String,
    pub token: Option<String>,
    catalog: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Reply {
    pub fn of(request: RequestBuilder) -> Self {
        Self::try_of(request).unwrap()
    }

    pub fn try_of(request: RequestBuilder) -> reqwest::Result<Self> {
        let request = request.build()?;
        let method = request.method().to_string();
        let path = request.url().path().to_owned();
        let response = HTTP.execute(request)?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let body = response.text()?;
        keep_for_validation(&json!([method, path, status, body]));
        let body = if body.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(&body).expect(&body)
        };
        Ok(Self {
            status,
            headers,
            body,
        })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        self.expect(200)
    }

    /// Asserts an error with this status, whose type is `cause` or whose message contains `cause`.
    #[track_caller]
    pub fn refused(self, status: u16, cause: &str) {
        let error = &self.expect(status)["error"];
        assert_eq!(error["code"], status);
        assert!(
            text(&error["type"]) == cause || text(&error["message"]).contains(cause),
            "no {cause:?} in {error}"
        );
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

impl Client {
    pub fn anonymous(origin: &str) -> Self {
        Self {
            origin: origin.into(),
            token: None,
            catalog: "default".into(),
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: Some(token.into()),
            ..self.clone()
        }
    }

    /// The same caller, at another catalog.
    pub fn at(&self, catalog: &str) -> Self {
        Self {
            catalog: catalog.into(),
            ..self.clone()
        }
    }

    /// Builds a request with the caller's token.
    ///
    /// A path that starts with `/` is used as it is, and one that starts with `m/` is in the
    /// management API. Any other path is relative to the client's catalog: in Polaris's API if it
    /// is about generic tables or policies, and otherwise in Iceberg's.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let path = match path.strip_prefix("m/") {
            Some(rest) => format!("/api/management/v1/{rest}"),
            None if path.starts_with('/') => path.to_owned(),
            None if path.contains("/generic-tables") || path.contains("policies") => {
                format!("/api/catalog/polaris/v1/{}/{path}", self.catalog)
            }
            None => format!("/api/catalog/v1/{}/{path}", self.catalog),
        };
        let request = HTTP.request(
            Method::from_bytes(method.as_bytes()).unwrap(),
            format!("{}{path}", self.origin),
        );
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::of(self.request("GET", path))
    }

    pub fn head(&self, path: &str) -> u16 {
        Reply::of(self.request("HEAD", path)).status
    }

    pub fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request("DELETE", path))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request("POST", path).json(&body))
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request("PUT", path).json(&body))
    }

    /// The sum of the values on all lines of `/metrics` that start with `series`.
    pub fn metric(&self, series: &str) -> u64 {
        let page = self
            .request("GET", "/metrics")
            .send()
            .unwrap()
            .text()
            .unwrap();
        let lines = page.lines().filter(|line| line.starts_with(series));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    pub fn ask_for_token(&self, form: &[(&str, &str)]) -> Reply {
        Reply::of(
            self.request("POST", "/api/catalog/v1/oauth/tokens")
                .form(form),
        )
    }

    pub fn try_log_in(&self, client_id: &str, secret: &str, scope: &str) -> Reply {
        let grant = ("grant_type", "client_credentials");
        self.ask_for_token(&[
            grant,
            ("client_id", client_id),
            ("client_secret", secret),
            ("scope", scope),
        ])
    }

    #[track_caller]
    pub fn log_in(&self, client_id: &str, secret: &str, scope: &str) -> Self {
        let issued = self.try_log_in(client_id, secret, scope).ok();
        self.with_token(text(&issued["access_token"]))
    }

    /// Creates a catalog on local files that is fully open to root.
    #[track_caller]
    pub fn create_catalog(&self, name: &str, base: &str, properties: Value) {
        self.post("m/catalogs", super::catalog(name, base, properties))
            .expect(201);
        let grants = format!("m/catalogs/{name}/catalog-roles/catalog_admin/grants");
        self.put(&grants, super::grant("", "CATALOG_MANAGE_CONTENT"))
            .expect(201);
    }

    /// Sets how long the catalog keeps a dropped table restorable before any purge runs.
    #[track_caller]
    pub fn hold_drops_for(&self, time: &str) {
        self.put(
            &format!("m/catalogs/{}", self.catalog),
            json!({"properties": {"nunatak.drop-hold": time}}),
        )
        .ok();
    }

    #[track_caller]
    pub fn create_namespace(&self, levels: &[&str]) {
        self.post("namespaces", json!({"namespace": levels})).ok();
    }

    /// Creates `ns.<name>`, with `extra` merged into the request.
    #[track_caller]
    pub fn create_table(&self, name: &str, extra: Value) -> Value {
        self.post("namespaces/ns/tables", table(name, extra)).ok()
    }

    #[track_caller]
    pub fn load(&self, name: &str) -> Value {
        self.get(&format!("namespaces/ns/tables/{name}")).ok()
    }

    pub fn commit(&self, name: &str, updates: Value) -> Reply {
        self.post(
            &format!("namespaces/ns/tables/{name}"),
            commit(json!([]), updates),
        )
    }

    /// Gives a table its first snapshot, whose manifest list `gone.avro` does not exist.
    #[track_caller]
    pub fn damage(&self, name: &str) {
        let location = self.load(name)["metadata"]["location"].take();
        let list = json!({"manifest-list": format!("{}/metadata/gone.avro", text(&location))});
        self.commit(name, super::append("main", 1, 1, list)).ok();
    }

    pub fn register(&self, name: &str, file: &Value, overwrite: bool) -> Reply {
        self.post(
            "namespaces/ns/register",
            json!({"name": name, "metadata-location": file, "overwrite": overwrite}),
        )
    }

    /// The names in a listing of tables, views or generic tables.
    #[track_caller]
    pub fn names(&self, path: &str) -> Value {
        super::each(&self.get(path).ok()["identifiers"], "name")
    }

    /// `kind` is `tables` or `views`, and names are `namespace.name`.
    pub fn rename(&self, kind: &str, from: &str, to: &str) -> Reply {
        self.post(&format!("{kind}/rename"), super::rename(from, to))
    }
}
