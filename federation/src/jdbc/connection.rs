//! One connection to the catalog's database. Every value that is sent or received is text, so one
//! piece of code serves every kind of database.

use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, MySqlConnection, PgConnection, Row as _,
    SqliteConnection,
};

use super::address::Options;
use super::dialect::{Dialect, Statement};

/// Overrides the defaults of a MySQL server that would do harm. Without the strict mode, MySQL
/// stores what it can of a text that does not fit. With either of the next two set otherwise, a
/// pooled connection would stay in a transaction, and read from its old snapshot.
const MYSQL_SESSION: &str = "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
    autocommit = 1, completion_type = 'NO_CHAIN'; \
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
/// Aurora's readers set only the second variable.
const MYSQL_READ_ONLY: &str = "SELECT CAST(@@read_only AS CHAR), CAST(@@innodb_read_only AS CHAR)";
const MYSQL_ENGINES_WITHOUT_TRANSACTIONS: &str = "SELECT engine FROM information_schema.tables \
    JOIN information_schema.engines USING (engine) WHERE table_schema = DATABASE() \
    AND table_name IN ('iceberg_tables', 'iceberg_namespace_properties') AND transactions <> 'YES'";

pub(super) struct Row(Vec<Option<String>>);

impl Row {
    /// Returns a column's text, which is empty for a null.
    pub fn text(&self, column: usize) -> &str {
        self.0
            .get(column)
            .and_then(Option::as_deref)
            .unwrap_or_default()
    }
}

pub(super) enum Connection {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
    MySql(MySqlConnection),
}

/// Expands the same code once for each kind of connection.
macro_rules! on_any {
    ($any:expr, |$connection:ident| $body:expr) => {
        match $any {
            Connection::Postgres($connection) => $body,
            Connection::Sqlite($connection) => $body,
            Connection::MySql($connection) => $body,
        }
    };
}

/// Makes a query of a [`Statement`], for whichever database the context asks for.
macro_rules! bound {
    ($statement:expr, $dialect:expr) => {{
        let (sql, values) = $statement.translate($dialect);
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for value in values {
            query = query.bind(value);
        }
        query
    }};
}

impl Connection {
    /// Connects, and refuses a standby. A standby would serve old pointers, and maintenance would
    /// then take the files of newer commits for orphans.
    pub async fn open(options: &Options) -> sqlx::Result<Self> {
        let mut connection = match options {
            Options::Postgres(options) => Self::Postgres(options.connect().await?),
            Options::Sqlite(options) => Self::Sqlite(options.connect().await?),
            Options::MySql(options) => Self::MySql(options.connect().await?),
        };
        if connection.dialect() == Dialect::MySql {
            connection.control(MYSQL_SESSION).await?;
            connection.require_transactions().await?;
        }
        connection.require_primary().await?;
        Ok(connection)
    }

    fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::MySql(_) => Dialect::MySql,
        }
    }

    async fn require_primary(&mut self) -> sqlx::Result<()> {
        let (sql, refusal) = match self.dialect() {
            Dialect::Postgres => (
                "SELECT pg_is_in_recovery()::text",
                "it is a standby, and only the primary will do",
            ),
            Dialect::MySql => (
                MYSQL_READ_ONLY,
                "it is a read-only replica, and only the primary will do",
            ),
            Dialect::Sqlite => return Ok(()),
        };
        let rows = self.fetch(&Statement::plain(sql)).await?;
        let mut flags = rows.iter().flat_map(|row| row.0.iter().flatten());
        if flags.all(|flag| ["false", "0", "OFF"].contains(&flag.as_str())) {
            Ok(())
        } else {
            Err(std::io::Error::other(refusal).into())
        }
    }

    /// Refuses an engine such as MyISAM, which would keep half of a commit that is rolled back.
    async fn require_transactions(&mut self) -> sqlx::Result<()> {
        let statement = Statement::plain(MYSQL_ENGINES_WITHOUT_TRANSACTIONS);
        match self.fetch(&statement).await?.first() {
            None => Ok(()),
            Some(row) => Err(sqlx::Error::InvalidArgument(format!(
                "its tables' engine {} has no transactions; convert them to InnoDB",
                row.text(0)
            ))),
        }
    }

    /// Tests a connection that has been idle.
    pub async fn check(&mut self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(connection) => connection.ping().await,
            Self::Sqlite(connection) => connection.ping().await,
            // Unlike PostgreSQL, MySQL keeps its connections open when it becomes a replica.
            Self::MySql(_) => self.require_primary().await,
        }
    }

    pub async fn fetch(&mut self, statement: &Statement) -> sqlx::Result<Vec<Row>> {
        let dialect = self.dialect();
        let mut rows = Vec::new();
        on_any!(self, |connection| {
            for row in bound!(statement, dialect).fetch_all(connection).await? {
                // The column's type is not checked, because `Dialect::exact` gives text as bytes.
                let texts = (0..row.len()).map(|column| row.try_get_unchecked(column));
                rows.push(Row(texts.collect::<sqlx::Result<_>>()?));
            }
        });
        Ok(rows)
    }

    /// Runs SQL that sets up the session, or that begins or ends a transaction.
    pub async fn control(&mut self, sql: &'static str) -> sqlx::Result<()> {
        on_any!(self, |connection| {
            sqlx::Executor::execute(connection, sql).await?;
        });
        Ok(())
    }

    /// Begins a transaction and runs the statements in it. Returns `true` if the transaction is
    /// ready to commit, and `false` if it met a conflict and has been rolled back.
    pub async fn begin(&mut self, statements: &[Statement]) -> sqlx::Result<bool> {
        let dialect = self.dialect();
        self.control(dialect.begin()).await?;
        for statement in statements {
            let affected = on_any!(self, |connection| {
                let outcome = bound!(statement, dialect).execute(connection).await?;
                outcome.rows_affected()
            });
            if statement.must_match && affected == 0 {
                self.control("ROLLBACK").await?;
                return Ok(false);
            }
        }
        Ok(true)
    }
}
