//! Settings to paste into engines, with every name quoted as each engine needs it.

use nunatak_api_spec::StringMap;
use nunatak_catalog::TableName;
use serde_json::Value;

use nunatak_text::dotted::quoted;

pub const PLACEHOLDERS: (&str, &str) = ("CLIENT_ID", "CLIENT_SECRET");
/// What the catalog is called in an engine. Its own name could need quotes, or be a keyword.
const ALIAS: &str = "lake";

pub struct Snippets<'a> {
    /// The address that engines are given.
    pub uri: &'a str,
    pub catalog: &'a str,
    /// A client id and its secret. `None` if authentication is off.
    pub login: Option<(&'a str, &'a str)>,
}

fn python(text: &str) -> Value {
    text.into()
}

/// As Java reads a properties file.
fn properties(prefix: &str, entries: Vec<(&str, String)>) -> String {
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(plain @ b' '..=b'~') if plain != b'\\' => char::from(plain).into(),
        _ => format!("\\u{unit:04x}"),
    };
    let line = |(key, value): (&str, String)| {
        format!(
            "{prefix}{key}={}\n",
            value.encode_utf16().map(escaped).collect::<String>()
        )
    };
    entries.into_iter().map(line).collect()
}

impl Snippets<'_> {
    fn token_uri(&self) -> String {
        format!("{}/v1/oauth/tokens", self.uri)
    }

    fn credential(&self) -> Option<String> {
        self.login
            .map(|(client_id, secret)| format!("{client_id}:{secret}"))
    }

    pub fn pyiceberg(&self, table: Option<&TableName>) -> String {
        let login = self.credential().map(|credential| {
            format!(
                ",\n    credential={},\n    **{{\"oauth2-server-uri\": {}}}",
                python(&credential),
                python(&self.token_uri())
            )
        });
        let load = table.map(|table| {
            let parts: Vec<_> = table
                .namespace
                .levels()
                .chain([table.name.as_str()])
                .map(|part| python(part).to_string())
                .collect();
            format!("table = catalog.load_table(({}))\n", parts.join(", "))
        });
        format!(
            "from pyiceberg.catalog import load_catalog\ncatalog = load_catalog(\"nunatak\", uri={}, warehouse={}{})\n{}",
            python(self.uri),
            python(self.catalog),
            login.unwrap_or_default(),
            load.unwrap_or_default()
        )
    }

    pub fn duckdb(&self) -> String {
        let literal = |text: &str| quoted(text, "'");
        let login = self
            .login
            .map_or("AUTHORIZATION_TYPE 'none'".into(), |(client_id, secret)| {
                let [client_id, secret, tokens] =
                    [client_id, secret, &self.token_uri()].map(literal);
                format!(
                    "CLIENT_ID {client_id}, CLIENT_SECRET {secret},\n    OAUTH2_SERVER_URI {tokens}"
                )
            });
        format!(
            "ATTACH {} AS {ALIAS} (TYPE iceberg, ENDPOINT {},\n    {login});\n",
            literal(self.catalog),
            literal(self.uri)
        )
    }

    pub fn spark(&self) -> String {
        let mut entries = vec![
            ("", "org.apache.iceberg.spark.SparkCatalog".into()),
            (".type", "rest".into()),
            (".uri", self.uri.into()),
            (".warehouse", self.catalog.into()),
            (
                ".header.X-Iceberg-Access-Delegation",
                "vended-credentials".into(),
            ),
        ];
        entries.extend(self.credential().into_iter().flat_map(|credential| {
            [
                (".credential", credential),
                (".oauth2-server-uri", self.token_uri()),
            ]
        }));
        "spark.sql.extensions=org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions\n"
            .to_owned()
            + &properties(&format!("spark.sql.catalog.{ALIAS}"), entries)
    }

    /// Trino takes only keys from the catalog, so it has to be told the rest of `storage`, a table's client settings.
    pub fn trino(&self, location: &str, storage: &StringMap) -> String {
        let mut catalog = vec![("uri", self.uri.into()), ("warehouse", self.catalog.into())];
        catalog.extend(
            ["vended-credentials-enabled", "nested-namespace-enabled"]
                .map(|key| (key, "true".into())),
        );
        catalog.extend(self.credential().into_iter().flat_map(|credential| {
            [
                ("security", "OAUTH2".into()),
                ("oauth2.credential", credential),
                ("oauth2.server-uri", self.token_uri()),
            ]
        }));
        let file_system = match location.split(':').next().unwrap_or_default() {
            "s3" | "s3a" | "s3n" => "fs.native-s3.enabled",
            "abfs" | "abfss" | "wasb" | "wasbs" => "fs.native-azure.enabled",
            "gs" => "fs.native-gcs.enabled",
            _ => "fs.hadoop.enabled",
        };
        let keys = [
            ("s3.endpoint", "s3.endpoint"),
            ("s3.region", "client.region"),
            ("s3.path-style-access", "s3.path-style-access"),
        ];
        let mut files = vec![(file_system, "true".into())];
        files.extend(
            keys.into_iter()
                .filter_map(|(own, icebergs)| Some((own, storage.get(icebergs)?.clone()))),
        );
        format!(
            "connector.name=iceberg\niceberg.catalog.type=rest\n{}{}",
            properties("iceberg.rest-catalog.", catalog),
            properties("", files)
        )
    }
}

/// For DuckDB and Trino, which take a nested namespace as one name.
pub fn query(table: &TableName) -> String {
    let [namespace, name] =
        [&table.namespace.to_string(), table.name.as_str()].map(|part| quoted(part, "\""));
    format!("SELECT * FROM {ALIAS}.{namespace}.{name} LIMIT 10;\n")
}

pub fn spark_query(table: &TableName) -> String {
    let parts = table.namespace.levels().chain([table.name.as_str()]);
    format!(
        "SELECT * FROM {ALIAS}.{} LIMIT 10;\n",
        nunatak_text::spark_sql::dotted(parts)
    )
}
