//! The cargo-fuzz target for the property `nunatak_fuzz::table`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    nunatak_fuzz::table(input);
});
