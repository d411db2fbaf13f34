//! Descriptions of data files and delete files, for a test to commit.

use apache_avro::types::Value as Avro;

pub const EXISTING: i32 = 0;
pub const ADDED: i32 = 1;
pub const DELETED: i32 = 2;

/// What a manifest says about one column of a file.
#[derive(Clone, Default)]
pub struct Column {
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

impl Column {
    /// Ten values between the bounds, none of them null or NaN.
    pub fn between(lower: impl Into<Vec<u8>>, upper: impl Into<Vec<u8>>) -> Self {
        Self {
            values: Some(10),
            nulls: Some(0),
            nans: Some(0),
            lower: Some(lower.into()),
            upper: Some(upper.into()),
        }
    }

    pub fn ints(lower: i32, upper: i32) -> Self {
        Self::between(lower.to_le_bytes(), upper.to_le_bytes())
    }

    pub fn only(value: impl Into<Vec<u8>> + Clone) -> Self {
        Self::between(value.clone(), value)
    }

    pub fn all_null() -> Self {
        Self {
            values: Some(10),
            nulls: Some(10),
            ..Self::default()
        }
    }

    pub fn all_nan() -> Self {
        Self {
            values: Some(10),
            nulls: Some(0),
            nans: Some(10),
            ..Self::default()
        }
    }
}

/// A manifest entry. The file that it describes need not exist.
#[derive(Clone)]
pub struct File {
    /// A name in the table's data folder, or a whole location.
    pub name: String,
    pub status: i32,
    pub content: i32,
    pub format: &'static str,
    pub spec_id: usize,
    pub partition: Vec<Avro>,
    pub records: i64,
    pub size: i64,
    pub columns: Vec<(i32, Column)>,
    pub key_metadata: Option<Vec<u8>>,
    pub equality_ids: Vec<i32>,
    /// The name of the one data file to which position deletes apply.
    pub target: Option<String>,
    pub offset: Option<i64>,
}

pub fn data(name: impl ToString) -> File {
    File {
        name: name.to_string(),
        status: ADDED,
        content: 0,
        format: "PARQUET",
        spec_id: 0,
        partition: Vec::new(),
        records: 10,
        size: 100,
        columns: Vec::new(),
        key_metadata: None,
        equality_ids: Vec::new(),
        target: None,
        offset: None,
    }
}

pub fn position_deletes(name: &str, target: Option<&str>) -> File {
    File {
        content: 1,
        records: 1,
        target: target.map(str::to_owned),
        ..data(name)
    }
}

pub fn deletion_vector(name: &str, target: &str, offset: i64) -> File {
    File {
        format: "PUFFIN",
        offset: Some(offset),
        ..position_deletes(name, Some(target))
    }
}

pub fn equality_deletes(name: impl ToString, column: i32) -> File {
    File {
        content: 2,
        equality_ids: vec![column],
        ..data(name)
    }
}

impl File {
    /// Adds the value of the next partition field.
    pub fn at(mut self, value: impl Into<Avro>) -> Self {
        self.partition.push(value.into());
        self
    }

    pub fn with(mut self, id: i32, column: Column) -> Self {
        self.columns.push((id, column));
        self
    }

    pub fn sized(self, size: i64) -> Self {
        Self { size, ..self }
    }
}
