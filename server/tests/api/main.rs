//! Tests of the real binary over HTTP. They use SQLite, or PostgreSQL when `NUNATAK_TEST_POSTGRES_URL`
//! names a server on which they may create databases; `tests/run` runs them both ways.
#![cfg(test)]

mod catalogs;
mod commits;
mod creating;
mod dropping;
mod durability;
mod errors;
mod headers;
mod locations;
mod metadata;
mod names;
mod openapi;
mod starting;
mod support;
mod tokens;
mod views;
