//! The cargo-fuzz target for the property `nunatak_fuzz::page_token`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    nunatak_fuzz::page_token(input);
});
