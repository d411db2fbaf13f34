//! What differs between the SQL of PostgreSQL, SQLite and MySQL.
//!
//! Each statement is written once, in the form that PostgreSQL and SQLite share, and is translated
//! for MySQL. The main difference is in comparisons. Java and PyIceberg create the SQL tables with
//! the database's default collation, which in MySQL ignores case, accents and trailing spaces. Left
//! to that, a caller with a grant on `sales.t` could reach `SALES.T`. So the translation makes every
//! condition of the form `column = $1` compare bytes.

/// Ends an `INSERT` that is to do nothing if its key is taken.
const UNLESS_TAKEN: &str = " ON CONFLICT DO NOTHING";
/// `INSERT IGNORE` would do as well, but it also lets MySQL cut off a value that is too long.
const UNLESS_TAKEN_IN_MYSQL: &str = " ON DUPLICATE KEY UPDATE catalog_name = catalog_name";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Postgres,
    Sqlite,
    /// MariaDB speaks this dialect too.
    MySql,
}

/// SQL, with the values of its parameters. Values are only ever bound, and never become part of the
/// SQL.
pub(super) struct Statement {
    sql: String,
    values: Vec<String>,
    pub must_match: bool,
}

impl Statement {
    /// Makes a statement whose parameters are `$1` to at most `$9`.
    pub fn new(sql: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            values: values.into_iter().map(|value| value.to_string()).collect(),
            ..Self::plain(sql)
        }
    }

    /// Makes a statement that has no parameters.
    pub fn plain(sql: &str) -> Self {
        Self {
            sql: sql.to_owned(),
            values: Vec::new(),
            must_match: false,
        }
    }

    /// Requires the statement to affect a row. If it affects none, its transaction is rolled back
    /// and counts as a conflict.
    pub fn or_conflict(self) -> Self {
        Self {
            must_match: true,
            ..self
        }
    }

    /// Returns the SQL in a dialect, and the values in the order in which they are to be bound.
    pub fn translate(&self, dialect: Dialect) -> (String, Vec<&str>) {
        if dialect != Dialect::MySql {
            let values = self.values.iter().map(String::as_str);
            return (self.sql.clone(), values.collect());
        }
        // MySQL counts a row that it has left alone as affected. So an insert that must match goes
        // without the clause, and its conflict shows as a duplicate key.
        let unless_taken = if self.must_match {
            ""
        } else {
            UNLESS_TAKEN_IN_MYSQL
        };
        let source = self.sql.replace(UNLESS_TAKEN, unless_taken);
        let mut pieces = source.split('$');
        let mut sql = pieces.next().unwrap_or_default().to_owned();
        let mut values = Vec::new();
        for piece in pieces {
            let (number, rest) = piece.split_at_checked(1).unwrap_or_default();
            let value = self.value(number);
            // The plain comparison stays beside the exact one, because only it can use the index.
            if let Some(bytes) = compared_column(&sql).map(|column| dialect.exact(column)) {
                sql.push_str(&format!("? AND {bytes} = "));
                values.extend(value);
            }
            sql.push('?');
            values.extend(value);
            sql.push_str(rest);
        }
        (sql, values)
    }

    fn value(&self, number: &str) -> Option<&str> {
        let index = number.parse::<usize>().ok()?.checked_sub(1)?;
        self.values.get(index).map(String::as_str)
    }
}

/// Returns the column, if the SQL ends in the middle of a condition with `column = `.
fn compared_column(sql: &str) -> Option<&str> {
    let (_, condition) = sql.split_once("WHERE")?;
    let column = condition.strip_suffix(" = ")?.rsplit([' ', '(']).next()?;
    let is_name = column.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    is_name.then_some(column)
}

impl Dialect {
    /// Whether a primary key may take two different names for the same one.
    pub fn may_confuse_names(self) -> bool {
        self == Self::MySql
    }

    /// An expression for a column's text that is equal to no other text, whatever the column's
    /// character set and collation.
    pub fn exact(self, column: &str) -> String {
        match self {
            Self::Postgres | Self::Sqlite => column.to_owned(),
            Self::MySql => format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY)"),
        }
    }

    pub fn begin(self) -> &'static str {
        match self {
            Self::Postgres | Self::MySql => "BEGIN",
            Self::Sqlite => "BEGIN IMMEDIATE",
        }
    }

    /// Selects the names of the columns of `iceberg_tables`, and nothing if there is no such table.
    pub fn select_columns(self) -> &'static str {
        match self {
            Self::Postgres => {
                "SELECT attname::text FROM pg_attribute \
                 WHERE attrelid = to_regclass('iceberg_tables')"
            }
            Self::Sqlite => "SELECT name FROM pragma_table_info('iceberg_tables')",
            Self::MySql => {
                "SELECT column_name FROM information_schema.columns \
                 WHERE table_schema = DATABASE() AND table_name = 'iceberg_tables'"
            }
        }
    }

    /// What follows the columns in a `CREATE TABLE`.
    pub fn table_options(self) -> &'static str {
        match self {
            Self::Postgres | Self::Sqlite => "",
            // A key of three names takes up to 3,060 bytes. This row format allows 3,072, and the
            // older ones only 767 for each column.
            Self::MySql => {
                "ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mysql_gets_exact_conditions_and_its_values_in_order() {
        let sql = "UPDATE t SET a = $2 WHERE NOT (b_c = $1) AND length($1) = $2";
        let statement = Statement::new(sql, ["one", "$2 = ?"]);
        let (translated, values) = statement.translate(Dialect::MySql);
        assert_eq!(
            translated,
            "UPDATE t SET a = ? WHERE NOT (b_c = ? AND CAST(CONVERT(b_c USING utf8mb4) AS BINARY) \
             = ?) AND length(?) = ?"
        );
        assert_eq!(values, ["$2 = ?", "one", "one", "one", "$2 = ?"]);
        assert_eq!(statement.translate(Dialect::Postgres).0, sql);
    }

    #[test]
    fn an_insert_that_must_match_fails_in_mysql_if_its_key_is_taken() {
        let insert = Statement::new("INSERT INTO t VALUES ($1) ON CONFLICT DO NOTHING", ["a"]);
        let (lenient, _) = insert.translate(Dialect::MySql);
        assert!(lenient.ends_with(UNLESS_TAKEN_IN_MYSQL), "{lenient}");
        let (strict, _) = insert.or_conflict().translate(Dialect::MySql);
        assert_eq!(strict, "INSERT INTO t VALUES (?)");
    }
}
