//! GSSAPI's names, credentials and security contexts (RFC 2744).

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};
use std::time::Duration;

use super::library::{Buffer, CredentialStore, Handle, Library, StoreEntry, library};
use crate::{Error, Result};

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
const INITIATE: c_int = 1;
const MAJOR_STATUS: c_int = 1;
const MINOR_STATUS: c_int = 2;
const DEFAULT_LIFETIME: u32 = 0;
const DEFAULT_QUALITY: u32 = 0;

const MUTUAL: u32 = 2;
const DETECT_REPLAYS: u32 = 4;
const DETECT_REORDERING: u32 = 8;
const CONFIDENTIALITY: u32 = 16;
const INTEGRITY: u32 = 32;
/// Delegation is not among these, so a service never gets a ticket with which to act as us.
const CONTEXT_FLAGS: u32 =
    MUTUAL | DETECT_REPLAYS | DETECT_REORDERING | CONFIDENTIALITY | INTEGRITY;

/// Describes bytes that the library will only read. They must outlive the call.
fn lent(bytes: &[u8]) -> Buffer {
    Buffer {
        length: bytes.len(),
        value: bytes.as_ptr().cast_mut().cast(),
    }
}

/// A buffer that the library fills.
struct Output {
    library: &'static Library,
    buffer: Buffer,
}

impl Output {
    fn new(library: &'static Library) -> Self {
        let buffer = Buffer {
            length: 0,
            value: null_mut(),
        };
        Self { library, buffer }
    }

    fn bytes(&self) -> &[u8] {
        if self.buffer.value.is_null() {
            return &[];
        }
        // SAFETY: The library has allocated `length` bytes there, and they stay until the drop.
        unsafe { std::slice::from_raw_parts(self.buffer.value.cast(), self.buffer.length) }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: The buffer is empty or the library's, and is not used again.
        unsafe { (self.library.gss_release_buffer)(&mut 0, &raw mut self.buffer) };
    }
}

/// Turns a call's two statuses into an error unless the call is complete. The library keeps the
/// details of a failure for each thread, so call this on the thread that made the call.
fn check(library: &'static Library, major: u32, minor: u32) -> Result<()> {
    if major == COMPLETE {
        return Ok(());
    }
    let (status, kind) = match minor {
        0 => (major, MAJOR_STATUS),
        _ => (minor, MINOR_STATUS),
    };
    let mut words = Output::new(library);
    // SAFETY: Every pointer leads to a live value of the declared type.
    unsafe {
        (library.gss_display_status)(
            &mut 0,
            status,
            kind,
            library.mechanism,
            &mut 0,
            &raw mut words.buffer,
        )
    };
    Err(Error::reported(minor, &words.text()))
}

/// A principal's name. With a null handle, it stands for the default principal.
struct Name {
    library: &'static Library,
    handle: Handle,
}

impl Name {
    fn none(library: &'static Library) -> Self {
        Self {
            library,
            handle: null_mut(),
        }
    }

    fn parse(library: &'static Library, principal: &str) -> Result<Self> {
        let mut name = Self::none(library);
        let mut minor = 0;
        // SAFETY: Every pointer leads to a live value of the declared type. The text is copied.
        let major = unsafe {
            (library.gss_import_name)(
                &raw mut minor,
                &lent(principal.as_bytes()),
                library.principal_name_type,
                &raw mut name.handle,
            )
        };
        check(library, major, minor)?;
        Ok(name)
    }

    fn text(&self) -> Result<String> {
        let mut text = Output::new(self.library);
        let mut minor = 0;
        // SAFETY: The handle is live or null, which the library refuses. The last output is optional.
        let major = unsafe {
            (self.library.gss_display_name)(
                &raw mut minor,
                self.handle,
                &raw mut text.buffer,
                null_mut(),
            )
        };
        check(self.library, major, minor)?;
        Ok(text.text())
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // SAFETY: The handle is live or null, and is not used again.
        unsafe { (self.library.gss_release_name)(&mut 0, &raw mut self.handle) };
    }
}

/// A ticket-granting ticket, with which tickets for services are obtained.
pub(crate) struct Credential {
    library: &'static Library,
    handle: Handle,
    /// This is empty for a ticket that has expired, of which the library tells nothing.
    pub principal: String,
    /// This is zero for a ticket that has expired.
    pub time_left: Duration,
}

impl Credential {
    /// Finds the ticket of `principal`, or of the default principal. `store` has the library's
    /// names and values for where to look. If it has a `client_keytab`, the library logs in with
    /// that when there is no ticket, or when half of the ticket's life has passed.
    pub fn acquire(principal: Option<&str>, store: &[(&CStr, &CStr)]) -> Result<Self> {
        let library = library()?;
        let name = match principal {
            Some(principal) => Name::parse(library, principal)?,
            None => Name::none(library),
        };
        let entry = |(key, value): &(&CStr, &CStr)| StoreEntry {
            key: key.as_ptr(),
            value: value.as_ptr(),
        };
        let entries: Vec<_> = store.iter().map(entry).collect();
        let store = CredentialStore {
            count: u32::try_from(entries.len()).unwrap_or_default(),
            entries: entries.as_ptr(),
        };
        let mut credential = Self {
            library,
            handle: null_mut(),
            principal: String::new(),
            time_left: Duration::ZERO,
        };
        let mut minor = 0;
        let mut seconds_left = 0;
        // SAFETY: Every pointer is null where the function allows that, or leads to a live value of
        // the declared type. The library keeps none of them.
        let major = unsafe {
            (library.gss_acquire_cred_from)(
                &raw mut minor,
                name.handle,
                DEFAULT_LIFETIME,
                library.only_kerberos,
                INITIATE,
                if entries.is_empty() { null() } else { &store },
                &raw mut credential.handle,
                null_mut(),
                &raw mut seconds_left,
            )
        };
        check(library, major, minor)?;
        credential.time_left = Duration::from_secs(seconds_left.into());
        if !credential.time_left.is_zero() {
            credential.principal = credential.name()?.text()?;
        }
        Ok(credential)
    }

    fn name(&self) -> Result<Name> {
        let mut name = Name::none(self.library);
        let mut minor = 0;
        // SAFETY: The handle is live, and the outputs that are null are optional.
        let major = unsafe {
            (self.library.gss_inquire_cred_by_mech)(
                &raw mut minor,
                self.handle,
                self.library.mechanism,
                &raw mut name.handle,
                null_mut(),
                null_mut(),
                null_mut(),
            )
        };
        check(self.library, major, minor)?;
        Ok(name)
    }
}

impl Drop for Credential {
    fn drop(&mut self) {
        // SAFETY: The handle is live or null, and is not used again.
        unsafe { (self.library.gss_release_cred)(&mut 0, &raw mut self.handle) };
    }
}

/// The security context of one connection to a service.
pub(crate) struct Context {
    library: &'static Library,
    handle: Handle,
    credential: Credential,
    service: Name,
}

// SAFETY: The library's handles are not tied to the thread that made them.
unsafe impl Send for Context {}

impl Context {
    /// Gets a ticket for the service's principal, and returns the token that presents it.
    pub fn start(credential: Credential, service: &str) -> Result<(Self, Vec<u8>)> {
        let library = credential.library;
        let mut context = Self {
            library,
            handle: null_mut(),
            credential,
            service: Name::parse(library, service)?,
        };
        let token = context.step(&[], CONTINUE_NEEDED)?;
        Ok((context, token))
    }

    /// Checks the service's proof that it could read the ticket. Returns a last token for the
    /// service, which Kerberos leaves empty.
    pub fn finish(&mut self, proof: &[u8]) -> Result<Vec<u8>> {
        self.step(proof, COMPLETE)
    }

    fn step(&mut self, input: &[u8], expected_status: u32) -> Result<Vec<u8>> {
        let mut output = Output::new(self.library);
        let mut minor = 0;
        // SAFETY: The credential and the name are live. The context's handle is null on the first
        // call and the library's afterwards. The other pointers that are null are optional.
        let major = unsafe {
            (self.library.gss_init_sec_context)(
                &raw mut minor,
                self.credential.handle,
                &raw mut self.handle,
                self.service.handle,
                self.library.mechanism,
                CONTEXT_FLAGS,
                DEFAULT_LIFETIME,
                null_mut(),
                &lent(input),
                null_mut(),
                &raw mut output.buffer,
                null_mut(),
                null_mut(),
            )
        };
        if major != expected_status {
            check(self.library, major, minor)?;
            let problem = "the service was not asked to prove who it is";
            return Err(Error::Handshake(problem.into()));
        }
        Ok(output.bytes().to_vec())
    }

    pub fn own_principal(&self) -> &str {
        &self.credential.principal
    }

    /// Signs a message, and encrypts it too if `encrypt` is set.
    pub fn wrap(&mut self, message: &[u8], encrypt: bool) -> Result<Vec<u8>> {
        let mut output = Output::new(self.library);
        let mut minor = 0;
        // SAFETY: The handle is live or null, which the library refuses. The null output is optional.
        let major = unsafe {
            (self.library.gss_wrap)(
                &raw mut minor,
                self.handle,
                encrypt.into(),
                DEFAULT_QUALITY,
                &lent(message),
                null_mut(),
                &raw mut output.buffer,
            )
        };
        check(self.library, major, minor)?;
        Ok(output.bytes().to_vec())
    }

    /// Verifies a token from the service. Returns its message, and whether that was encrypted. A
    /// token that is a replay or out of order is refused.
    pub fn unwrap(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool)> {
        let mut output = Output::new(self.library);
        let mut minor = 0;
        let mut was_encrypted = 0;
        // SAFETY: The handle is live or null, which the library refuses. The null output is optional.
        let major = unsafe {
            (self.library.gss_unwrap)(
                &raw mut minor,
                self.handle,
                &lent(token),
                &raw mut output.buffer,
                &raw mut was_encrypted,
                null_mut(),
            )
        };
        check(self.library, major, minor)?;
        Ok((output.bytes().to_vec(), was_encrypted != 0))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: The handle is live or null, and is not used again.
        unsafe { (self.library.gss_delete_sec_context)(&mut 0, &raw mut self.handle, null_mut()) };
    }
}
