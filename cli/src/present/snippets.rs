//! Writes settings and queries that a user can paste into an engine to reach a catalog. Every name
//! is quoted in the way that the engine needs.

use nunatak_api_spec::StringMap;
use nunatak_catalog::TableName;
use nunatak_text::dotted::quoted;
use serde_json::Value;

/// What stands in for the client id and the secret when the real ones cannot be shown.
pub const PLACEHOLDERS: (&str, &str) = ("CLIENT_ID", "CLIENT_SECRET");
/// What the catalog is called inside an engine. Its own name could need quotes, or be a keyword.
const ALIAS: &str = "lake";

/// What an engine needs to know to connect. Each method writes it for one engine.
pub struct Snippets<'a> {
    /// The address that engines are given.
    pub uri: &'a str,
    pub catalog: &'a str,
    /// A client id and its secret, or `None` if authentication is off.
    pub login: Option<(&'a str, &'a str)>,
}

impl Snippets<'_> {
    fn token_uri(&self) -> String {
        format!("{}/v1/oauth/tokens", self.uri)
    }

    fn credential(&self) -> Option<String> {
        self.login
            .map(|(client_id, secret)| format!("{client_id}:{secret}"))
    }

    /// Python code that opens the catalog, and loads `table` if one is given.
    pub fn pyiceberg(&self, table: Option<&TableName>) -> String {
        let uri = python_string(self.uri);
        let warehouse = python_string(self.catalog);
        let mut arguments = format!("\"nunatak\", uri={uri}, warehouse={warehouse}");
        if let Some(credential) = self.credential() {
            let credential = python_string(&credential);
            let token_uri = python_string(&self.token_uri());
            arguments += &format!(",\n    credential={credential}");
            arguments += &format!(",\n    **{{\"oauth2-server-uri\": {token_uri}}}");
        }
        let mut code = String::from("from pyiceberg.catalog import load_catalog\n");
        code += &format!("catalog = load_catalog({arguments})\n");
        if let Some(table) = table {
            let parts: Vec<_> = name_parts(table).map(python_string).collect();
            code += &format!("table = catalog.load_table(({}))\n", parts.join(", "));
        }
        code
    }

    /// The statement that attaches the catalog in DuckDB.
    pub fn duckdb(&self) -> String {
        let literal = |text: &str| quoted(text, "'");
        let login = match self.login {
            Some((client_id, secret)) => format!(
                "CLIENT_ID {}, CLIENT_SECRET {},\n    OAUTH2_SERVER_URI {}",
                literal(client_id),
                literal(secret),
                literal(&self.token_uri())
            ),
            None => "AUTHORIZATION_TYPE 'none'".into(),
        };
        format!(
            "ATTACH {} AS {ALIAS} (TYPE iceberg, ENDPOINT {},\n    {login});\n",
            literal(self.catalog),
            literal(self.uri)
        )
    }

    /// Lines for Spark's configuration file.
    pub fn spark(&self) -> String {
        let mut text = property(
            "spark.sql.extensions",
            "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        );
        let mut set = |suffix: &str, value: &str| {
            text += &property(&format!("spark.sql.catalog.{ALIAS}{suffix}"), value);
        };
        set("", "org.apache.iceberg.spark.SparkCatalog");
        set(".type", "rest");
        set(".uri", self.uri);
        set(".warehouse", self.catalog);
        set(
            ".header.X-Iceberg-Access-Delegation",
            "vended-credentials,remote-signing",
        );
        if let Some(credential) = self.credential() {
            set(".credential", &credential);
            set(".oauth2-server-uri", &self.token_uri());
        }
        text
    }

    /// A catalog properties file for Trino.
    ///
    /// Trino takes only the storage keys from the catalog, so the file also has to describe the
    /// store. `location` is a table's location, and `storage` is that table's client settings.
    pub fn trino(&self, location: &str, storage: &StringMap) -> String {
        let mut text = property("connector.name", "iceberg");
        text += &property("iceberg.catalog.type", "rest");
        let mut set = |key: &str, value: &str| {
            text += &property(&format!("iceberg.rest-catalog.{key}"), value);
        };
        set("uri", self.uri);
        set("warehouse", self.catalog);
        set("vended-credentials-enabled", "true");
        set("nested-namespace-enabled", "true");
        if let Some(credential) = self.credential() {
            set("security", "OAUTH2");
            set("oauth2.credential", &credential);
            set("oauth2.server-uri", &self.token_uri());
        }

        let file_system = match location.split(':').next().unwrap_or_default() {
            "s3" | "s3a" | "s3n" => "fs.native-s3.enabled",
            "abfs" | "abfss" | "wasb" | "wasbs" => "fs.native-azure.enabled",
            "gs" => "fs.native-gcs.enabled",
            _ => "fs.hadoop.enabled",
        };
        text += &property(file_system, "true");
        let storage_keys = [
            ("s3.endpoint", "s3.endpoint"),
            ("s3.region", "client.region"),
            ("s3.path-style-access", "s3.path-style-access"),
        ];
        for (trino_key, iceberg_key) in storage_keys {
            if let Some(value) = storage.get(iceberg_key) {
                text += &property(trino_key, value);
            }
        }
        text
    }
}

/// A first query for DuckDB and Trino, which take a nested namespace as one name.
pub fn query(table: &TableName) -> String {
    let namespace = quoted(&table.namespace.to_string(), "\"");
    let name = quoted(table.name.as_str(), "\"");
    format!("SELECT * FROM {ALIAS}.{namespace}.{name} LIMIT 10;\n")
}

/// A first query for Spark, which takes each level of a namespace as a name of its own.
pub fn spark_query(table: &TableName) -> String {
    let name = nunatak_text::spark_sql::dotted(name_parts(table));
    format!("SELECT * FROM {ALIAS}.{name} LIMIT 10;\n")
}

/// The levels of the table's namespace, and then its name.
fn name_parts(table: &TableName) -> impl Iterator<Item = &str> {
    table.namespace.levels().chain([table.name.as_str()])
}

/// Writes a Python string literal. A JSON string is also a valid one.
fn python_string(text: &str) -> String {
    Value::from(text).to_string()
}

/// Writes one line of a Java properties file. Backslashes in the value, and all characters other
/// than printable ASCII, become Unicode escapes.
fn property(key: &str, value: &str) -> String {
    let mut escaped = String::new();
    for unit in value.encode_utf16() {
        match u8::try_from(unit) {
            Ok(plain @ b' '..=b'~') if plain != b'\\' => escaped.push(char::from(plain)),
            _ => escaped += &format!("\\u{unit:04x}"),
        }
    }
    format!("{key}={escaped}\n")
}
