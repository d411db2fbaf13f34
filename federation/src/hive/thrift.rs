//! Thrift's binary protocol, read into a tree of values and written back from one.
//!
//! A commit sends back the whole record that it read. Generated types would drop the fields of any
//! Hive newer than themselves, so nothing here knows what a field means.
//!
//! The fuzzer includes this file by its path, so it must use nothing else of this crate.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use futures_util::future::BoxFuture;
use nunatak_api_spec::StringMap;
use tokio::io::{AsyncRead, AsyncReadExt};

const VERSION: u32 = 0x8001_0000;
const CALL: u32 = 1;
const EXCEPTION: u32 = 3;
const MAX_DEPTH: usize = 32;

/// The protocol's codes for types.
mod code {
    pub const STOP: u8 = 0;
    pub const BOOL: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const DOUBLE: u8 = 4;
    pub const I16: u8 = 6;
    pub const I32: u8 = 8;
    pub const I64: u8 = 10;
    pub const TEXT: u8 = 11;
    pub const STRUCT: u8 = 12;
    pub const MAP: u8 = 13;
    pub const SET: u8 = 14;
    pub const LIST: u8 = 15;
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    /// A boolean or a number, as its bytes.
    Scalar {
        code: u8,
        bytes: Vec<u8>,
    },
    Text(Vec<u8>),
    Struct(Struct),
    Map {
        key_code: u8,
        value_code: u8,
        entries: Vec<(Value, Value)>,
    },
    /// A list or a set.
    Sequence {
        code: u8,
        item_code: u8,
        items: Vec<Value>,
    },
}

/// A Thrift struct, which holds its fields by their numbers.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Struct(pub BTreeMap<i16, Value>);

macro_rules! value_from {
    ($($source:ty => |$given:ident| $make:expr,)+) => {
        $(impl From<$source> for Value {
            fn from($given: $source) -> Self {
                $make
            }
        })+
    };
}

value_from! {
    bool => |flag| Value::Scalar { code: code::BOOL, bytes: vec![flag.into()] },
    i32 => |number| Value::Scalar { code: code::I32, bytes: number.to_be_bytes().into() },
    i64 => |number| Value::Scalar { code: code::I64, bytes: number.to_be_bytes().into() },
    &str => |text| Value::Text(text.into()),
    Struct => |fields| Value::Struct(fields),
    &StringMap => |map| {
        let entries = map
            .iter()
            .map(|(key, value)| (key.as_str().into(), value.as_str().into()))
            .collect();
        Value::Map { key_code: code::TEXT, value_code: code::TEXT, entries }
    },
    Vec<Struct> => |items| Value::list(code::STRUCT, items),
    &[String] => |items| Value::list(code::TEXT, items.iter().map(String::as_str)),
    &[i32] => |items| Value::list(code::I32, items.iter().copied()),
}

impl Value {
    fn list(item_code: u8, items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::Sequence {
            code: code::LIST,
            item_code,
            items: items.into_iter().map(Into::into).collect(),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(bytes) = self {
            std::str::from_utf8(bytes).ok()
        } else {
            None
        }
    }

    pub fn as_struct(&self) -> Option<&Struct> {
        if let Self::Struct(fields) = self {
            Some(fields)
        } else {
            None
        }
    }

    fn code(&self) -> u8 {
        match self {
            Self::Scalar { code, .. } | Self::Sequence { code, .. } => *code,
            Self::Text(_) => code::TEXT,
            Self::Struct(_) => code::STRUCT,
            Self::Map { .. } => code::MAP,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Scalar { bytes, .. } => out.extend(bytes),
            Self::Text(bytes) => {
                out.extend(length(bytes.len()));
                out.extend(bytes);
            }
            Self::Struct(fields) => fields.write(out),
            Self::Map {
                key_code,
                value_code,
                entries,
            } => {
                out.push(*key_code);
                out.push(*value_code);
                out.extend(length(entries.len()));
                for (key, value) in entries {
                    key.write(out);
                    value.write(out);
                }
            }
            Self::Sequence {
                item_code, items, ..
            } => {
                out.push(*item_code);
                out.extend(length(items.len()));
                for item in items {
                    item.write(out);
                }
            }
        }
    }
}

/// Encodes a length. The protocol's limit is `i32::MAX`, and nothing that we send comes near it.
pub(super) fn length(count: usize) -> [u8; 4] {
    i32::try_from(count).unwrap_or(i32::MAX).to_be_bytes()
}

impl Struct {
    pub fn with(mut self, field: i16, value: impl Into<Value>) -> Self {
        self.0.insert(field, value.into());
        self
    }

    /// Sets the field, or removes it if the value is `None`.
    pub fn with_optional(mut self, field: i16, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) => self.0.insert(field, value.into()),
            None => self.0.remove(&field),
        };
        self
    }

    pub fn text(&self, field: i16) -> Option<&str> {
        self.0.get(&field)?.as_text()
    }

    pub fn integer(&self, field: i16) -> Option<i64> {
        match self.0.get(&field)? {
            Value::Scalar {
                code: code::I32,
                bytes,
            } => Some(i32::from_be_bytes(*bytes.first_chunk()?).into()),
            Value::Scalar {
                code: code::I64,
                bytes,
            } => Some(i64::from_be_bytes(*bytes.first_chunk()?)),
            _ => None,
        }
    }

    pub fn child(&self, field: i16) -> Option<&Self> {
        self.0.get(&field)?.as_struct()
    }

    /// The items of a list or a set, or none if the field is missing.
    pub fn items(&self, field: i16) -> &[Value] {
        if let Some(Value::Sequence { items, .. }) = self.0.get(&field) {
            items
        } else {
            &[]
        }
    }

    /// The entries of a map of strings, or none if the field is missing.
    pub fn strings(&self, field: i16) -> StringMap {
        let Some(Value::Map { entries, .. }) = self.0.get(&field) else {
            return StringMap::new();
        };
        entries
            .iter()
            .filter_map(|(key, value)| {
                Some((key.as_text()?.to_owned(), value.as_text()?.to_owned()))
            })
            .collect()
    }

    fn write(&self, out: &mut Vec<u8>) {
        for (field, value) in &self.0 {
            out.push(value.code());
            out.extend(field.to_be_bytes());
            value.write(out);
        }
        out.push(code::STOP);
    }
}

pub(super) fn encode_call(method: &str, arguments: &Struct) -> Vec<u8> {
    let mut out = (VERSION | CALL).to_be_bytes().to_vec();
    Value::from(method).write(&mut out);
    // The sequence number is always 0. A connection has one call in flight, and is closed if that
    // call goes unanswered.
    out.extend([0; 4]);
    arguments.write(&mut out);
    out
}

/// A method's result, or the message of a failure that the method does not declare.
pub(super) type Answer = Result<Struct, String>;

/// Reads one reply, and fails if it would take more than `limit` bytes of memory.
pub(super) async fn read_answer(
    stream: &mut (impl AsyncRead + Unpin + Send),
    limit: usize,
) -> io::Result<Answer> {
    let header = stream.read_u32().await?;
    if header & 0xffff_0000 != VERSION {
        return Err(malformed("it is not Thrift's binary protocol"));
    }
    let mut reader = Reader {
        stream,
        budget: limit,
    };
    // The method's name and the sequence number come first, and we need neither.
    reader.value(code::TEXT, 0).await?;
    reader.value(code::I32, 0).await?;
    let body = reader.fields(0).await?;
    Ok(if header & 0xff == EXCEPTION {
        Err(body.text(1).unwrap_or_default().to_owned())
    } else {
        Ok(body)
    })
}

fn malformed(problem: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}

struct Reader<'a, S> {
    stream: &'a mut S,
    /// How many more bytes the reply may take. Memory is charged to this before it is allocated.
    budget: usize,
}

impl<S: AsyncRead + Unpin + Send> Reader<'_, S> {
    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.budget = self
            .budget
            .checked_sub(bytes)
            .ok_or_else(|| malformed("its reply is too large"))?;
        Ok(())
    }

    async fn length(&mut self) -> io::Result<usize> {
        usize::try_from(self.stream.read_i32().await?)
            .map_err(|_| malformed("its reply has a negative length"))
    }

    async fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        self.spend(count)?;
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes)
    }

    async fn fields(&mut self, depth: usize) -> io::Result<Struct> {
        let mut fields = Struct::default();
        loop {
            let code = self.stream.read_u8().await?;
            if code == code::STOP {
                return Ok(fields);
            }
            let field = self.stream.read_i16().await?;
            fields.0.insert(field, self.value(code, depth + 1).await?);
        }
    }

    fn value(&mut self, code: u8, depth: usize) -> BoxFuture<'_, io::Result<Value>> {
        Box::pin(async move {
            self.spend(size_of::<Value>())?;
            Ok(match code {
                _ if depth > MAX_DEPTH => return Err(malformed("its reply is nested too deeply")),
                code::BOOL | code::BYTE => Value::Scalar {
                    code,
                    bytes: self.bytes(1).await?,
                },
                code::I16 => Value::Scalar {
                    code,
                    bytes: self.bytes(2).await?,
                },
                code::I32 => Value::Scalar {
                    code,
                    bytes: self.bytes(4).await?,
                },
                code::I64 | code::DOUBLE => Value::Scalar {
                    code,
                    bytes: self.bytes(8).await?,
                },
                code::TEXT => {
                    let length = self.length().await?;
                    Value::Text(self.bytes(length).await?)
                }
                code::STRUCT => Value::Struct(self.fields(depth).await?),
                code::MAP => {
                    let key_code = self.stream.read_u8().await?;
                    let value_code = self.stream.read_u8().await?;
                    let mut entries = Vec::new();
                    for _ in 0..self.length().await? {
                        entries.push((
                            self.value(key_code, depth + 1).await?,
                            self.value(value_code, depth + 1).await?,
                        ));
                    }
                    Value::Map {
                        key_code,
                        value_code,
                        entries,
                    }
                }
                code::SET | code::LIST => {
                    let item_code = self.stream.read_u8().await?;
                    let mut items = Vec::new();
                    for _ in 0..self.length().await? {
                        items.push(self.value(item_code, depth + 1).await?);
                    }
                    Value::Sequence {
                        code,
                        item_code,
                        items,
                    }
                }
                _ => return Err(malformed("its reply holds an unknown type")),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_comes_back_whole_and_no_damage_to_it_panics() {
        let double = Value::Scalar {
            code: code::DOUBLE,
            bytes: 1.5f64.to_be_bytes().into(),
        };
        let inner = Struct::default()
            .with(1, "é")
            .with(99, double)
            .with(3, &StringMap::from([("k".into(), "v".into())]));
        let record = Struct::default()
            .with(0, vec![inner])
            .with(2, true)
            .with(5, -7i64);
        let message = encode_call("m", &record);
        assert_eq!(
            read_answer(&mut &message[..], 4096).await.unwrap(),
            Ok(record.clone())
        );
        assert!(read_answer(&mut &message[..], 100).await.is_err());

        for position in 0..message.len() {
            assert!(read_answer(&mut &message[..position], 4096).await.is_err());
            let mut damaged = message.clone();
            damaged[position] ^= 0x7f;
            // Some damage leaves a valid message, so any outcome but a panic will do.
            let _ = read_answer(&mut &damaged[..], 4096).await;
        }
    }
}
