//! Tests of the real binary over HTTP. Each test starts its own server, with the helpers in
//! `support`.
//!
//! The servers use SQLite, or PostgreSQL if `NUNATAK_TEST_POSTGRES_URL` names a server on which the
//! tests may create databases. `tests/run` runs the tests both ways.
#![cfg(test)]

mod access;
mod audit;
mod audit_history;
mod catalogs;
mod commits;
mod compression;
mod costs;
mod creating;
mod dropping;
mod durability;
mod errors;
mod events;
mod features;
mod generic;
mod groups;
mod headers;
mod idempotency;
mod imports;
mod inspect;
mod jobs;
mod least_privilege;
mod listings;
mod locations;
mod management;
mod memory;
mod metadata;
mod names;
mod openapi;
mod overload;
mod polaris;
mod policies;
mod privileges;
mod quotas;
mod reports;
mod rollback;
mod routed;
mod search;
mod starting;
mod storage;
mod support;
mod tokens;
mod undo;
mod unregistering;
mod views;
