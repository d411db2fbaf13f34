//! Bytes that count against the working memory until their last clone or slice is dropped, which
//! may be long after their request has been answered.

use bytes::Bytes;

use super::{Reservation, working};
use crate::Result;

/// Makes `bytes` keep a reservation, which is set to their length.
pub fn reserved_bytes(bytes: Bytes, reservation: Reservation) -> Bytes {
    struct Owner {
        bytes: Bytes,
        _reservation: Reservation,
    }
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    reservation.resize(bytes.len());
    Bytes::from_owner(Owner {
        bytes,
        _reservation: reservation,
    })
}

/// Collects bytes that arrive in parts, and reserves before it grows.
pub struct Buffer<'a> {
    bytes: Vec<u8>,
    reservation: Reservation,
    what: &'a str,
}

impl<'a> Buffer<'a> {
    /// Waits for room for the `expected` length. `what` names the content in an error.
    pub async fn new(expected: usize, what: &'a str) -> Result<Self> {
        Ok(Self {
            reservation: working().admit(expected, what).await?,
            bytes: Vec::with_capacity(expected),
            what,
        })
    }

    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    pub async fn append(&mut self, part: &[u8]) -> Result<()> {
        let length = self.bytes.len() + part.len();
        if length > self.bytes.capacity() {
            // The old bytes are copied, so for a moment both allocations exist.
            let capacity = length + length / 2;
            let held = self.reservation.bytes();
            let larger = working().extend(capacity, held, self.what).await?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
            self.reservation = larger;
        }
        self.bytes.extend_from_slice(part);
        Ok(())
    }

    pub fn finish(self) -> Bytes {
        trimmed(self.bytes, self.reservation)
    }
}

/// Works like [`reserved_bytes`], and frees the vector's spare capacity, which would not be
/// counted.
pub(crate) fn trimmed(mut bytes: Vec<u8>, reservation: Reservation) -> Bytes {
    bytes.shrink_to_fit();
    reserved_bytes(bytes.into(), reservation)
}
