//! Keeps a connection's read buffer small, or else counts it.
//!
//! hyper's buffer grows to hold a request's line and headers, and grows with reads that fill it. It
//! can stay that large for as long as the connection is open. Thousands of such buffers would take
//! more memory than all the requests, and need no token.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nunatak_catalog::memory::{Budget, Reservation};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connections::Activity;

/// The most that a request's line and headers may take.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
/// hyper makes its buffer twice as large as the reads that it has seen.
const MAX_READ_BYTES: usize = 16 << 10;
/// A longer head has to fit into the budget for long heads.
const UNCOUNTED_HEAD_BYTES: usize = 32 << 10;

/// A connection's stream. It fails if its client sends a long head for which there is no memory.
pub struct Metered<S> {
    stream: S,
    activity: Activity,
    long_heads: Budget,
    buffer: Option<Reservation>,
}

impl<S> Metered<S> {
    pub fn new(stream: S, activity: Activity, long_heads: Budget) -> Self {
        Self {
            stream,
            activity,
            long_heads,
            buffer: None,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining().min(MAX_READ_BYTES);
        let length = if room == buffer.remaining() {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            buffer.filled().len() - before
        } else {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut part))?;
            let length = part.filled().len();
            buffer.advance(length);
            length
        };
        if self.activity.count_read(length) > UNCOUNTED_HEAD_BYTES && self.buffer.is_none() {
            let reservation = self.long_heads.try_reserve(2 * MAX_HEAD_BYTES);
            self.buffer = Some(reservation.ok_or(io::ErrorKind::OutOfMemory)?);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    /// Without vectored writes, hyper would copy each reply into a buffer of its own.
    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
