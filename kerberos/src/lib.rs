//! The server's Kerberos login, for a secured Hive Metastore or HDFS.
//!
//! # One identity
//!
//! A process has one [`Identity`], which the operator chooses: a principal with its keytab, or
//! whatever is in the process's ticket cache. A catalog cannot name a keytab, because whoever edits
//! catalogs could then log in with any keytab that the server can read.
//!
//! # The library
//!
//! The protocol is spoken by MIT Kerberos, which also reads `krb5.conf`. It is loaded when it is
//! first needed, so neither the build nor a server without Kerberos needs it. The HDFS client loads
//! the same library, and so shares the identity's tickets.
//!
//! The module `native` makes the calls into that library. It is the only unsafe code in Nunatak.
//!
//! # Logging in to a service
//!
//! Hadoop's services use SASL's mechanism GSSAPI (RFC 4752). A [`Handshake`] makes and checks its
//! messages, and ends in a [`Session`] that protects those that follow. This crate opens no
//! connection to a service: the caller carries the messages in the service's own framing.

mod error;
mod identity;
#[expect(unsafe_code, reason = "it calls a C library")]
mod native;
mod sasl;

pub use error::{Error, Result};
pub use identity::Identity;
pub use sasl::{Handshake, MECHANISM, Protection, Session};
