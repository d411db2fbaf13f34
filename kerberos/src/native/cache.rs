//! The one operation on a ticket cache that GSSAPI does not offer.

use std::ffi::CStr;
use std::ptr::null_mut;

use super::library::library;
use crate::Result;

/// Discards a ticket cache with all its tickets. One that cannot be opened is left as it is.
pub(crate) fn destroy_cache(name: &CStr) -> Result<()> {
    let library = library()?;
    let mut context = null_mut();
    let mut cache = null_mut();
    // SAFETY: Each handle is used only after the call that makes it has succeeded. Destroying the
    // cache releases its handle, and the context is released last.
    unsafe {
        if (library.krb5_init_context)(&raw mut context) == 0 {
            if (library.krb5_cc_resolve)(context, name.as_ptr(), &raw mut cache) == 0 {
                (library.krb5_cc_destroy)(context, cache);
            }
            (library.krb5_free_context)(context);
        }
    }
    Ok(())
}
