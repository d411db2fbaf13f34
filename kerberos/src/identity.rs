//! Who the server is to Kerberos, and how its ticket stays valid.

use std::ffi::{CStr, CString};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::error::Cause;
use crate::native::{Context, Credential, destroy_cache};
use crate::{Error, Result};

/// The cache for the tickets that a keytab yields. They never reach a disk or another process.
const PRIVATE_CACHE: &CStr = c"MEMORY:nunatak";
/// Every keytab starts with this byte.
const KEYTAB_MARK: u8 = 5;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

static INSTALLED: OnceLock<Identity> = OnceLock::new();
/// Each call that may ask the KDC holds a permit. Such a call cannot be cancelled, so otherwise a
/// silent KDC would take one thread for each request.
static ASKING_KDC: Semaphore = Semaphore::const_new(4);
/// Held while an expired ticket is replaced, so that no thread discards another's new one.
static REPLACING_TICKET: Mutex<()> = Mutex::new(());

/// The principal as which the server logs in, and where its tickets come from. The default is the
/// default principal of the process's ticket cache.
#[derive(Debug, Clone, Default)]
pub struct Identity {
    principal: Option<String>,
    keytab: Option<Keytab>,
}

#[derive(Debug, Clone)]
struct Keytab {
    path: String,
    /// The path in the library's notation.
    name: CString,
}

impl Keytab {
    /// The library takes an unreadable keytab for an empty one, and so cannot say what is wrong.
    fn check_readable(&self) -> Result<()> {
        let mut first = [0];
        let read = std::fs::File::open(&self.path).and_then(|mut file| file.read(&mut first));
        let cause = match read {
            Ok(_) if first == [KEYTAB_MARK] => return Ok(()),
            Ok(_) => "it is not a keytab".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Error::UnreadableKeytab {
            keytab: self.path.clone(),
            cause,
        })
    }
}

impl Identity {
    /// The identity of a principal whose tickets someone else puts into the process's ticket cache.
    pub fn in_ticket_cache(principal: String) -> Self {
        Self {
            principal: Some(principal),
            keytab: None,
        }
    }

    /// The identity of a principal that logs in with a keytab. It fails if the file is no keytab.
    pub fn with_keytab(principal: String, file: &Path) -> Result<Self> {
        let path = file.display().to_string();
        // The prefix keeps the library from reading a colon in the path as its own notation.
        let name = CString::new(format!("FILE:{path}")).unwrap_or_default();
        let keytab = Keytab { path, name };
        keytab.check_readable()?;
        Ok(Self {
            principal: Some(principal),
            keytab: Some(keytab),
        })
    }

    /// Makes this the process's identity, unless the process already has one.
    pub fn install(self) {
        INSTALLED.get_or_init(|| self);
    }

    /// Returns the process's identity.
    pub fn current() -> &'static Self {
        INSTALLED.get_or_init(Self::default)
    }

    pub fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }

    /// Returns the names of the keytab and of the cache for its tickets, if there is a keytab. With
    /// them, other users of the library share this identity's tickets.
    pub fn keytab_and_cache(&self) -> Option<(&str, &str)> {
        let keytab = self.keytab.as_ref()?.name.to_str().ok()?;
        Some((keytab, PRIVATE_CACHE.to_str().ok()?))
    }

    /// Explains a failure that another user of the library has met with this identity.
    pub fn explain(&self, minor_status: u32, words: &str) -> Error {
        self.blaming_keytab(Error::reported(minor_status, words))
    }

    /// With a keytab, the library has no ticket only if it found no key to log in with.
    fn blaming_keytab(&self, error: Error) -> Error {
        match &self.keytab {
            Some(keytab) if error.cause() == Some(Cause::NoTicket) => {
                let missing_key = || Error::NotInKeytab {
                    keytab: keytab.path.clone(),
                    principal: self.principal.clone().unwrap_or_default(),
                };
                keytab.check_readable().err().unwrap_or_else(missing_key)
            }
            _ => error,
        }
    }

    /// Gets a ticket for a service, and returns the new context with its first token.
    pub(crate) async fn start_context(&'static self, service: &str) -> Result<(Context, Vec<u8>)> {
        let service = service.to_owned();
        asking_kdc(move || Context::start(self.credential()?, &service)).await
    }

    /// Keeps the ticket valid until this future is dropped, so that a request need not wait for a
    /// login. It ends at once if the operator has named no principal: the ticket cache may then be
    /// a person's, and the server may have no use for it.
    pub async fn keep_renewed(&'static self) {
        let Some(principal) = self.principal() else {
            return;
        };
        let mut last_logged = String::new();
        loop {
            let pause = match asking_kdc(|| self.renew()).await {
                Ok(time_left) => {
                    last_logged.clear();
                    time_left / 2 + SHORTEST_PAUSE
                }
                Err(error) => {
                    if error.to_string() != last_logged {
                        tracing::warn!(principal, %error, "cannot log in to Kerberos");
                        last_logged = error.to_string();
                    }
                    PAUSE_AFTER_FAILURE
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Renews the ticket if that is due, and returns how long it now lasts.
    fn renew(&self) -> Result<Duration> {
        if self.keytab.is_none() {
            // GSSAPI cannot renew a ticket without its key, so this is left to `kinit`, as Hadoop
            // does. It fails for a ticket that is not renewable, which someone else may replace.
            let _ = Command::new("kinit")
                .args(["-R", "--"])
                .args(&self.principal)
                .stdin(Stdio::null())
                .output();
        }
        Ok(self.credential()?.time_left)
    }

    /// Returns a ticket-granting ticket that has not expired.
    fn credential(&self) -> Result<Credential> {
        let Some(keytab) = &self.keytab else {
            return unexpired(Credential::acquire(self.principal(), &[])?);
        };
        let store = [
            (c"client_keytab", keytab.name.as_c_str()),
            (c"ccache", PRIVATE_CACHE),
        ];
        let acquire = || unexpired(Credential::acquire(self.principal(), &store)?);
        let mut acquired = acquire();
        // While the cache holds an old ticket, the library hides why it could not get a new one,
        // and waits half a minute before it tries again.
        if has_expired(&acquired) {
            let _replacing = REPLACING_TICKET.lock();
            acquired = acquire();
            if has_expired(&acquired) {
                destroy_cache(PRIVATE_CACHE)?;
                acquired = acquire();
            }
        }
        acquired.map_err(|error| self.blaming_keytab(error))
    }
}

fn has_expired(acquired: &Result<Credential>) -> bool {
    matches!(acquired, Err(error) if error.cause() == Some(Cause::Expired))
}

fn unexpired(credential: Credential) -> Result<Credential> {
    if credential.time_left.is_zero() {
        return Err(Error::Reported {
            cause: Cause::Expired,
            words: "Ticket expired".into(),
        });
    }
    Ok(credential)
}

/// Runs work that may wait for the KDC, on a thread that may block.
async fn asking_kdc<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = ASKING_KDC.acquire().await;
    let task = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    task.await
        .map_err(|error| Error::Handshake(error.to_string()))?
}
