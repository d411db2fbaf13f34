//! Replies that are sent in pieces, so that cached metadata is neither parsed nor copied.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::response::{IntoResponse, Response};
use http_body::{Frame, SizeHint};
use nunatak_catalog::Loaded;

/// A reply that consists of stored metadata between a prefix and a suffix.
pub struct Framed {
    /// Depends only on the metadata file, so it can be compressed once for all callers.
    pub prefix: Bytes,
    pub loaded: Loaded,
    /// Holds what is specific to the caller, such as credentials.
    pub suffix: Bytes,
}

/// The reply also carries its parts, so that the compression layer can reuse earlier work.
impl IntoResponse for Framed {
    fn into_response(self) -> Response {
        let mut response = Response::new(pieces([
            self.prefix.clone(),
            self.loaded.json.clone(),
            self.suffix.clone(),
        ]));
        response.extensions_mut().insert(Arc::new(self));
        response
    }
}

/// Makes a body that sends the pieces one after another, without copying them.
pub fn pieces<const N: usize>(pieces: [Bytes; N]) -> Body {
    Body::new(Pieces(pieces.into_iter()))
}

/// A body of known length, sent without being joined.
struct Pieces<const N: usize>(std::array::IntoIter<Bytes, N>);

impl<const N: usize> HttpBody for Pieces<N> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.len() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|part| part.len() as u64).sum())
    }
}
