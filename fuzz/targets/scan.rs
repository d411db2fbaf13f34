//! The cargo-fuzz target for the property `nunatak_fuzz::scan`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    nunatak_fuzz::scan(input);
});
