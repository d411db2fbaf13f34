//! Loads the library, and declares the functions that we call. Their signatures are those of MIT's
//! `gssapi.h`, `gssapi_ext.h` and `krb5.h`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

use crate::{Error, Result};

/// It depends on `libkrb5`, so that library's functions are found through it too.
const FILE_NAME: &str = "libgssapi_krb5.so.2";

/// A pointer to something that only the library looks into.
pub(super) type Handle = *mut c_void;

/// The C type `gss_buffer_desc`.
#[repr(C)]
pub(super) struct Buffer {
    pub length: usize,
    pub value: *mut c_void,
}

/// The C type `gss_key_value_element_desc`.
#[repr(C)]
pub(super) struct StoreEntry {
    pub key: *const c_char,
    pub value: *const c_char,
}

/// The C type `gss_key_value_set_desc`, which says where credentials are kept.
#[repr(C)]
pub(super) struct CredentialStore {
    pub count: u32,
    pub entries: *const StoreEntry,
}

/// Declares `Library`, with one field for each function.
macro_rules! functions {
    ($(fn $name:ident($($parameter:ident: $kind:ty),* $(,)?) $(-> $result:ty)?;)+) => {
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($parameter: $kind),*) $(-> $result)?,)+
            /// The object identifier that marks a name as a Kerberos principal.
            pub principal_name_type: Handle,
            /// The object identifier of the Kerberos mechanism.
            pub mechanism: Handle,
            /// The set of mechanisms that holds only that one.
            pub only_kerberos: Handle,
            _loaded: libloading::Library,
        }

        impl Library {
            fn load() -> std::result::Result<Self, libloading::Error> {
                // SAFETY: The library's initializers have no preconditions, and each symbol is given
                // the type that its header declares. The three variables hold pointers to constants.
                // All stay valid for as long as `_loaded` lives.
                unsafe {
                    let loaded = libloading::Library::new(FILE_NAME)?;
                    Ok(Self {
                        $($name: *loaded.get(stringify!($name))?,)+
                        principal_name_type:
                            **loaded.get::<*const Handle>("GSS_KRB5_NT_PRINCIPAL_NAME")?,
                        mechanism: **loaded.get::<*const Handle>("gss_mech_krb5")?,
                        only_kerberos: **loaded.get::<*const Handle>("gss_mech_set_krb5")?,
                        _loaded: loaded,
                    })
                }
            }
        }
    };
}

functions! {
    fn gss_import_name(minor: *mut u32, text: *const Buffer, kind: Handle, name: *mut Handle) -> u32;
    fn gss_display_name(minor: *mut u32, name: Handle, text: *mut Buffer, kind: *mut Handle) -> u32;
    fn gss_acquire_cred_from(
        minor: *mut u32,
        name: Handle,
        seconds_wanted: u32,
        mechanisms: Handle,
        usage: c_int,
        store: *const CredentialStore,
        credential: *mut Handle,
        actual_mechanisms: *mut Handle,
        seconds_left: *mut u32,
    ) -> u32;
    fn gss_inquire_cred_by_mech(
        minor: *mut u32,
        credential: Handle,
        mechanism: Handle,
        name: *mut Handle,
        initiator_seconds_left: *mut u32,
        acceptor_seconds_left: *mut u32,
        usage: *mut c_int,
    ) -> u32;
    fn gss_init_sec_context(
        minor: *mut u32,
        credential: Handle,
        context: *mut Handle,
        target: Handle,
        mechanism: Handle,
        flags: u32,
        seconds_wanted: u32,
        channel_bindings: Handle,
        input: *const Buffer,
        actual_mechanism: *mut Handle,
        output: *mut Buffer,
        actual_flags: *mut u32,
        seconds_left: *mut u32,
    ) -> u32;
    fn gss_wrap(
        minor: *mut u32,
        context: Handle,
        encrypt: c_int,
        quality: u32,
        input: *const Buffer,
        is_encrypted: *mut c_int,
        output: *mut Buffer,
    ) -> u32;
    fn gss_unwrap(
        minor: *mut u32,
        context: Handle,
        input: *const Buffer,
        output: *mut Buffer,
        was_encrypted: *mut c_int,
        quality: *mut u32,
    ) -> u32;
    fn gss_display_status(
        minor: *mut u32,
        status: u32,
        kind: c_int,
        mechanism: Handle,
        position: *mut u32,
        text: *mut Buffer,
    ) -> u32;
    fn gss_release_buffer(minor: *mut u32, buffer: *mut Buffer) -> u32;
    fn gss_release_name(minor: *mut u32, name: *mut Handle) -> u32;
    fn gss_release_cred(minor: *mut u32, credential: *mut Handle) -> u32;
    fn gss_delete_sec_context(minor: *mut u32, context: *mut Handle, token: *mut Buffer) -> u32;
    fn krb5_init_context(context: *mut Handle) -> i32;
    fn krb5_free_context(context: Handle);
    fn krb5_cc_resolve(context: Handle, name: *const c_char, cache: *mut Handle) -> i32;
    fn krb5_cc_destroy(context: Handle, cache: Handle) -> i32;
}

// SAFETY: Its only raw pointers lead to constants.
unsafe impl Send for Library {}
// SAFETY: As above.
unsafe impl Sync for Library {}

/// Returns the library, which stays loaded until the process ends.
pub(super) fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        Library::load().map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::NoLibrary(cause.to_string())
        })
    });
    LIBRARY.as_ref().map_err(Clone::clone)
}
