//! Starts and stops server processes, and reaches into their folder and database.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use super::{Client, catalog, eventually, json, merged};

/// A folder and a database, which servers can be started on.
pub struct Site {
    folder: TempDir,
    postgres_url: Option<String>,
    root_credential: OnceLock<String>,
}

impl Site {
    /// A site with a new database of the kind that this run is testing.
    pub fn new() -> Arc<Self> {
        let Ok(server) = std::env::var("NUNATAK_TEST_POSTGRES_URL") else {
            return Self::embedded();
        };
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        execute_on_postgres(
            &format!("{server}/postgres"),
            &format!("CREATE DATABASE {name}"),
        );
        Self::on(Some(format!("{server}/{name}")))
    }

    /// A site on SQLite, whichever database this run is testing.
    pub fn embedded() -> Arc<Self> {
        Self::on(None)
    }

    fn on(postgres_url: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            folder: TempDir::new().unwrap(),
            postgres_url,
            root_credential: OnceLock::new(),
        })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(relative)
    }

    /// A location in the default catalog's warehouse.
    pub fn location(&self, relative: &str) -> String {
        format!("file://{}/{relative}", self.warehouse().display())
    }

    pub fn warehouse(&self) -> PathBuf {
        self.path("nunatak-data/warehouse")
    }

    /// Runs SQL on the database directly, and returns the number of rows affected.
    pub fn execute(&self, sql: &str) -> u64 {
        match &self.postgres_url {
            Some(url) => execute_on_postgres(url, sql),
            None => block_on(async {
                let mut connection = self.sqlite().await;
                sqlx::raw_sql(AssertSqlSafe(sql))
                    .execute(&mut connection)
                    .await
                    .unwrap()
                    .rows_affected()
            }),
        }
    }

    /// Makes every change wait in the database, until the result is dropped.
    pub fn block_changes(&self) -> impl Sized {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let connections = runtime.block_on(async {
            let Some(url) = &self.postgres_url else {
                let mut connection = self.sqlite().await;
                sqlx::raw_sql("BEGIN IMMEDIATE")
                    .execute(&mut connection)
                    .await
                    .unwrap();
                return (None, Some(connection));
            };
            let mut connection = PgConnection::connect(url).await.unwrap();
            sqlx::raw_sql("BEGIN; LOCK audit")
                .execute(&mut connection)
                .await
                .unwrap();
            (Some(connection), None)
        });
        (connections, runtime)
    }

    async fn sqlite(&self) -> SqliteConnection {
        let url = format!(
            "sqlite://{}",
            self.path("nunatak-data/nunatak.db").display()
        );
        SqliteConnection::connect(&url).await.unwrap()
    }

    /// A command that runs the binary on this site, with none of this process's environment.
    pub fn command(&self, variables: &[(&str, &str)]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nunatak"));
        command
            .current_dir(self.path(""))
            .env_clear()
            .stdin(Stdio::null());
        command.envs([
            ("NUNATAK_LISTEN", "127.0.0.1:0"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        if let Some(url) = &self.postgres_url {
            command
                .env("NUNATAK_DATABASE_URL", url)
                .env("NUNATAK_SECRET_KEY", "k".repeat(32));
        }
        command.envs(variables.iter().copied());
        command
    }

    /// Starts a process and waits until it serves. If it exits instead, `Err` holds its output.
    pub fn launch(
        &self,
        arguments: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<Process, String> {
        let log = self.path(&format!("{}.log", uuid::Uuid::new_v4()));
        let output = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        let mut command = self.command(variables);
        let child = command
            .arg("serve")
            .args(arguments)
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn();
        let mut process = Process {
            child: child.unwrap(),
            log,
            origin: String::new(),
        };
        // The banner is complete once it has printed its SQL snippet, which ends in `');`.
        eventually("the server is up", || {
            process.child.try_wait().unwrap().is_some() || process.output().contains("');\n")
        });
        let output = process.output();
        if let Some(status) = process.child.try_wait().unwrap() {
            assert!(!status.success());
            return Err(output);
        }
        let after = |marker: &str| Some(output.split_once(marker)?.1.lines().next()?.to_owned());
        process.origin = after("is serving ").unwrap().replace("/api/catalog", "");
        if let Some(credential) = after("only this once: ") {
            self.root_credential
                .set(credential)
                .expect("the root credential is shown once");
        }
        Ok(process)
    }

    pub fn root_credential(&self) -> (&str, &str) {
        self.root_credential.get().unwrap().split_once(':').unwrap()
    }

    /// Starts a server and logs in as root. After the site's first start, the catalog `default` and
    /// its namespace `ns` exist.
    pub fn serve(self: &Arc<Self>, variables: &[(&str, &str)]) -> Server {
        let first = self.root_credential.get().is_none();
        let process = self.launch(&[], variables).unwrap();
        let (client_id, secret) = self.root_credential();
        let root = Client::anonymous(&process.origin).log_in(client_id, secret, "catalog");
        if first {
            if self.postgres_url.is_some() {
                root.create_catalog("default", &self.location(""), json!({}));
            }
            root.create_namespace(&["ns"]);
        }
        Server {
            process,
            root,
            site: Arc::clone(self),
        }
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

fn execute_on_postgres(url: &str, sql: &str) -> u64 {
    block_on(async {
        let mut connection = PgConnection::connect(url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&mut connection)
            .await
            .unwrap()
            .rows_affected()
    })
}

#[derive(Debug)]
pub struct Process {
    pub child: Child,
    log: PathBuf,
    pub origin: String,
}

impl Process {
    /// Sends SIGTERM, and waits for the process to end.
    pub fn terminate(&mut self) -> std::process::ExitStatus {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
        self.child.wait().unwrap()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

/// Ends the process as `kill -9` does, and shows its output if the test has failed.
impl Drop for Process {
    fn drop(&mut self) {
        // Errors are ignored, because the process may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the server's output:\n{}", self.output());
        }
    }
}

/// A running server. Requests made on it directly come from root.
pub struct Server {
    pub process: Process,
    pub root: Client,
    pub site: Arc<Site>,
}

impl Server {
    pub fn start() -> Self {
        Site::new().serve(&[])
    }

    pub fn anonymous(&self) -> Client {
        Client::anonymous(&self.process.origin)
    }

    /// Creates the external catalog `old`, on SQLite.
    pub fn create_jdbc_catalog(&self) {
        std::fs::create_dir_all(self.site.warehouse()).unwrap();
        let uri = format!("jdbc:sqlite:{}/old.db", self.site.warehouse().display());
        let connection = json!({"connectionType": "JDBC", "uri": uri, "remoteCatalogName": "old"});
        let body = catalog("old", &self.site.location("old"), json!({}))["catalog"].take();
        self.post(
            "m/catalogs",
            merged(
                body,
                json!({"type": "EXTERNAL", "connectionConfigInfo": connection}),
            ),
        )
        .expect(201);
    }

    /// Creates a catalog that is fed by notifications and fully open to root, and returns root's client
    /// for it.
    pub fn create_mirror(&self, name: &str, base: &str) -> Client {
        let mut body = catalog(name, base, json!({}));
        body["catalog"]["type"] = json!("EXTERNAL");
        self.post("m/catalogs", body).expect(201);
        let grants = format!("m/catalogs/{name}/catalog-roles/catalog_admin/grants");
        self.put(&grants, super::grant("", "CATALOG_MANAGE_CONTENT"))
            .expect(201);
        self.at(name)
    }

    /// Kills the server, and starts another on the same site.
    pub fn restart(self) -> Self {
        let Self { process, site, .. } = self;
        drop(process);
        site.serve(&[])
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.root
    }
}
