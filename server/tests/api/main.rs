//! Tests of the real binary over HTTP. They use SQLite, or PostgreSQL when `NUNATAK_TEST_POSTGRES_URL`
//! names a server on which they may create databases; `tests/run` runs them both ways.
#![cfg(test)]

mod access;
mod audit;
mod catalogs;
mod commits;
mod compression;
mod costs;
mod creating;
mod dropping;
mod durability;
mod errors;
mod events;
mod generic;
mod headers;
mod idempotency;
mod imports;
mod listings;
mod locations;
mod management;
mod metadata;
mod names;
mod openapi;
mod overload;
mod policies;
mod privileges;
mod reports;
mod routed;
mod search;
mod starting;
mod storage;
mod support;
mod tokens;
mod undo;
mod unregistering;
mod views;
