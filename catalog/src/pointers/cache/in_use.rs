//! Finds the large values that someone is still using, although the cache has dropped them or could
//! never hold them. So those who download one file share one copy of it, whatever its size.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;

use super::{Document, Key, Value};
use crate::GzipStart;

/// A smaller value is not worth finding again, since the cache nearly always has it.
const SMALLEST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct InUse(Mutex<HashMap<Key, WeakValue>>);

/// Leads to a [`Value`] without keeping it alive.
enum WeakValue {
    Json(Weak<Bytes>),
    /// The start is kept without its bytes.
    Gzip(Weak<Bytes>, GzipStart),
    Parsed(Weak<Document>, usize),
}

impl InUse {
    pub fn find(&self, key: &Key) -> Option<Value> {
        Some(match self.values().get(key)? {
            WeakValue::Json(json) => Value::Json(view_of(json.upgrade()?)),
            WeakValue::Gzip(bytes, start) => {
                Value::Gzip(start.with_bytes(view_of(bytes.upgrade()?)))
            }
            WeakValue::Parsed(document, size) => Value::Parsed {
                document: document.upgrade()?,
                size: *size,
            },
        })
    }

    /// Notes a new value, and returns the form of it that is to be handed out.
    pub fn add(&self, key: &Key, value: Value) -> Value {
        if value.size() < SMALLEST_BYTES {
            return value;
        }
        let (weak, value) = match value {
            Value::Json(json) => {
                let json = Arc::new(json);
                let weak = WeakValue::Json(Arc::downgrade(&json));
                (weak, Value::Json(view_of(json)))
            }
            Value::Gzip(start) => {
                let bytes = Arc::new(start.bytes().clone());
                let weak = WeakValue::Gzip(Arc::downgrade(&bytes), start.with_bytes(Bytes::new()));
                (weak, Value::Gzip(start.with_bytes(view_of(bytes))))
            }
            Value::Parsed { document, size } => {
                let weak = WeakValue::Parsed(Arc::downgrade(&document), size);
                (weak, Value::Parsed { document, size })
            }
            other => return other,
        };
        let mut values = self.values();
        values.retain(|_, value| value.is_alive());
        values.insert(key.clone(), weak);
        value
    }

    pub fn forget(&self, key: &Key) {
        self.values().remove(key);
    }

    fn values(&self) -> MutexGuard<'_, HashMap<Key, WeakValue>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl WeakValue {
    fn is_alive(&self) -> bool {
        match self {
            Self::Json(bytes) | Self::Gzip(bytes, _) => bytes.strong_count() > 0,
            Self::Parsed(document, _) => document.strong_count() > 0,
        }
    }
}

/// The same bytes, in a form that keeps the `Arc` alive for as long as any clone of it lives.
fn view_of(bytes: Arc<Bytes>) -> Bytes {
    struct Owner(Arc<Bytes>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Owner(bytes))
}
