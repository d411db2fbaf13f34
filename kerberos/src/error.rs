//! Why a Kerberos login failed, in words that tell an operator what to mend.

use std::fmt;

/// A failed login, or a message that could not be protected or verified.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(
        "Kerberos needs MIT's library, which is Debian's package libgssapi-krb5-2 and Red Hat's \
         krb5-libs: {0}"
    )]
    NoLibrary(String),
    #[error("The Kerberos keytab {keytab} cannot be read: {cause}")]
    UnreadableKeytab { keytab: String, cause: String },
    #[error(
        "The Kerberos keytab {keytab} has no key for the principal {principal}; `klist -k` lists \
         those that it has"
    )]
    NotInKeytab { keytab: String, principal: String },
    /// The library has reported a failure. `words` are its own.
    #[error("Kerberos: {cause} ({words})")]
    Reported { cause: Cause, words: String },
    #[error("Kerberos: {0}")]
    Handshake(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The library's failures, grouped by what mends them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    UnknownPrincipal,
    UnknownService,
    WrongKey,
    ClockSkew,
    Expired,
    NoTicket,
    UnknownRealm,
    KdcUnreachable,
    Other,
}

impl Error {
    /// Explains a failure that GSSAPI has reported with this minor status and these words.
    pub fn reported(minor_status: u32, words: &str) -> Self {
        // The library puts this before the words that matter.
        const FILLER: &str = "Minor code may provide more information: ";
        let words = words.rsplit(FILLER).next().unwrap_or(words);
        Self::Reported {
            cause: Cause::of(minor_status.cast_signed()),
            words: words.to_owned(),
        }
    }

    /// Whether a later attempt may succeed although nobody has changed anything.
    pub fn is_outage(&self) -> bool {
        self.cause() == Some(Cause::KdcUnreachable)
    }

    pub(crate) fn cause(&self) -> Option<Cause> {
        match self {
            Self::Reported { cause, .. } => Some(*cause),
            _ => None,
        }
    }
}

impl Cause {
    /// The codes and their names are those of MIT's `krb5.h` and `gssapi_err_krb5.h`.
    fn of(code: i32) -> Self {
        const KRB5KDC_ERR_C_PRINCIPAL_UNKNOWN: i32 = -1_765_328_378;
        const KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN: i32 = -1_765_328_377;
        const KRB5KDC_ERR_PREAUTH_FAILED: i32 = -1_765_328_360;
        const KRB5KRB_AP_ERR_BAD_INTEGRITY: i32 = -1_765_328_353;
        const KRB5KRB_AP_ERR_TKT_EXPIRED: i32 = -1_765_328_352;
        const KRB5KRB_AP_ERR_TKT_NYV: i32 = -1_765_328_351;
        const KRB5KRB_AP_ERR_SKEW: i32 = -1_765_328_347;
        const KRB5_CC_NOTFOUND: i32 = -1_765_328_243;
        const KRB5_KDCREP_SKEW: i32 = -1_765_328_236;
        const KRB5_REALM_UNKNOWN: i32 = -1_765_328_230;
        const KRB5_KDC_UNREACH: i32 = -1_765_328_228;
        const KRB5_FCC_NOFILE: i32 = -1_765_328_189;
        const KRB5_REALM_CANT_RESOLVE: i32 = -1_765_328_164;
        const KRB5_CONFIG_NODEFREALM: i32 = -1_765_328_160;
        const KG_CCACHE_NOMATCH: i32 = 39_756_032;
        const KG_EMPTY_CCACHE: i32 = 39_756_044;
        match code {
            KRB5KDC_ERR_C_PRINCIPAL_UNKNOWN => Self::UnknownPrincipal,
            KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN => Self::UnknownService,
            KRB5KDC_ERR_PREAUTH_FAILED | KRB5KRB_AP_ERR_BAD_INTEGRITY => Self::WrongKey,
            KRB5KRB_AP_ERR_SKEW | KRB5_KDCREP_SKEW | KRB5KRB_AP_ERR_TKT_NYV => Self::ClockSkew,
            KRB5KRB_AP_ERR_TKT_EXPIRED => Self::Expired,
            KRB5_CC_NOTFOUND | KRB5_FCC_NOFILE | KG_CCACHE_NOMATCH | KG_EMPTY_CCACHE => {
                Self::NoTicket
            }
            KRB5_REALM_UNKNOWN | KRB5_CONFIG_NODEFREALM => Self::UnknownRealm,
            KRB5_KDC_UNREACH | KRB5_REALM_CANT_RESOLVE => Self::KdcUnreachable,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownPrincipal => "the KDC does not know the server's principal",
            Self::UnknownService => "the KDC does not know the service's principal",
            Self::WrongKey => "the keytab's key is no longer the principal's; export a new keytab",
            Self::ClockSkew => "clock skew: the server's clock differs too much from the KDC's",
            Self::Expired => "the server's ticket has expired; run kinit, or give it a keytab",
            Self::NoTicket => {
                "the server has no ticket; set NUNATAK_KERBEROS_PRINCIPAL and \
                 NUNATAK_KERBEROS_KEYTAB, or run kinit"
            }
            Self::UnknownRealm => "krb5.conf does not say where the realm is; see KRB5_CONFIG",
            Self::KdcUnreachable => "no KDC answers",
            Self::Other => "the login failed",
        })
    }
}
