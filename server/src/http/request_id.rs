//! The id by which a request appears in the log and in the audit trail. The reply carries it too.

use std::sync::Arc;

use axum::http::{Extensions, HeaderMap, HeaderName};

pub const HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_LENGTH: usize = 128;

#[derive(Clone, Default)]
pub struct RequestId(pub Arc<str>);

impl RequestId {
    /// Takes the client's own id if it is short and printable, and otherwise generates one.
    pub fn choose(headers: &HeaderMap) -> Self {
        let plain = |id: &&str| {
            (1..=MAX_LENGTH).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match headers
            .get(HEADER)
            .and_then(|value| value.to_str().ok())
            .filter(plain)
        {
            Some(id) => Self(id.into()),
            None => Self(format!("{:032x}", fastrand::u128(..)).into()),
        }
    }

    /// The id that the `Observe` layer gave the request, or an empty string if there is none.
    pub fn of(extensions: &Extensions) -> Arc<str> {
        extensions.get::<Self>().cloned().unwrap_or_default().0
    }
}
