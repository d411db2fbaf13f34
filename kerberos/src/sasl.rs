//! The client's side of SASL's mechanism GSSAPI (RFC 4752).
//!
//! The client presents its ticket, and the service proves that it could read it. The service then
//! offers its levels of [`Protection`], and the client chooses one.

use std::fmt;
use std::str::FromStr;

use crate::native::Context;
use crate::{Error, Identity, Result};

/// The mechanism's name in SASL.
pub const MECHANISM: &str = "GSSAPI";
/// The longest message that we say we take, which is the most that the three bytes can say.
const LONGEST_MESSAGE: [u8; 3] = [0xff; 3];

/// What protects the messages after the login, from the weakest to the strongest. The names are
/// those of `hadoop.rpc.protection`, and the numbers are the bits of the RFC's security layers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// Messages are sent as they are.
    Authentication = 1,
    /// Messages are signed.
    Integrity = 2,
    /// Messages are signed and encrypted.
    Privacy = 4,
}

impl Protection {
    pub const ALL: [Self; 3] = [Self::Authentication, Self::Integrity, Self::Privacy];

    /// Chooses the strongest level that the service offers and the client accepts.
    fn choose(offered_bits: u8, accepted: &[Self]) -> Result<Self> {
        let offered = Self::ALL.into_iter();
        let offered: Vec<_> = offered
            .filter(|level| offered_bits & *level as u8 != 0)
            .collect();
        let common = offered.iter().filter(|level| accepted.contains(level));
        common.max().copied().ok_or_else(|| {
            let names = |levels: &[Self]| Vec::from_iter(levels.iter().map(Self::to_string));
            Error::Handshake(format!(
                "the service offers the protection {}, and hadoop.rpc.protection asks for {}",
                names(&offered).join(" or "),
                names(accepted).join(" or ")
            ))
        })
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Authentication => "authentication",
            Self::Integrity => "integrity",
            Self::Privacy => "privacy",
        })
    }
}

impl FromStr for Protection {
    type Err = ();

    /// Reads Hadoop's name for a level, or SASL's.
    fn from_str(name: &str) -> std::result::Result<Self, ()> {
        match name.trim().to_ascii_lowercase().as_str() {
            "authentication" | "auth" => Ok(Self::Authentication),
            "integrity" | "auth-int" => Ok(Self::Integrity),
            "privacy" | "auth-conf" => Ok(Self::Privacy),
            _ => Err(()),
        }
    }
}

/// A login that is under way. Each step takes the service's last message, and returns the next one
/// to send.
pub struct Handshake(Context);

impl Handshake {
    /// Starts to log in to the service with this principal, as the process's [`Identity`].
    pub async fn start(service: &str) -> Result<(Self, Vec<u8>)> {
        let (context, ticket) = Identity::current().start_context(service).await?;
        Ok((Self(context), ticket))
    }

    /// Checks the service's proof of who it is.
    pub fn verify_service(&mut self, proof: &[u8]) -> Result<Vec<u8>> {
        self.0.finish(proof)
    }

    /// Takes the strongest protection that is both offered and `accepted`.
    pub fn agree(self, offer: &[u8], accepted: &[Protection]) -> Result<(Session, Vec<u8>)> {
        let mut context = self.0;
        let (offer, _) = context.unwrap(offer)?;
        // The offer's other bytes limit a message's length, which Hadoop's services do not enforce.
        let [offered_bits, _, _, _] = offer[..] else {
            let problem = "the service's offer of protection is malformed";
            return Err(Error::Handshake(problem.into()));
        };
        let protection = Protection::choose(offered_bits, accepted)?;
        let mut choice = vec![protection as u8];
        choice.extend(match protection {
            Protection::Authentication => [0; 3],
            Protection::Integrity | Protection::Privacy => LONGEST_MESSAGE,
        });
        let encrypt = false;
        let choice = context.wrap(&choice, encrypt)?;
        let session = Session {
            context,
            protection,
        };
        Ok((session, choice))
    }
}

/// Protects the messages on a connection that is logged in. It outlasts the ticket that it was made
/// with.
pub struct Session {
    context: Context,
    protection: Protection,
}

impl Session {
    /// The name by which Hadoop knows the server: its principal without host and realm.
    pub fn user(&self) -> &str {
        let principal = self.context.own_principal();
        principal.split(['/', '@']).next().unwrap_or(principal)
    }

    /// Turns a message into what is sent.
    pub fn protect(&mut self, message: Vec<u8>) -> Result<Vec<u8>> {
        match self.protection {
            Protection::Authentication => Ok(message),
            level => self.context.wrap(&message, level == Protection::Privacy),
        }
    }

    /// Turns what has arrived into its message.
    pub fn verify(&mut self, received: Vec<u8>) -> Result<Vec<u8>> {
        if self.protection == Protection::Authentication {
            return Ok(received);
        }
        let (message, was_encrypted) = self.context.unwrap(&received)?;
        if self.protection == Protection::Privacy && !was_encrypted {
            let problem = "the service agreed to privacy, and did not encrypt its reply";
            return Err(Error::Handshake(problem.into()));
        }
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::Protection::{Authentication, Integrity, Privacy};
    use super::*;

    #[test]
    fn the_strongest_protection_that_both_sides_take_is_chosen() {
        assert_eq!(Protection::choose(7, &Protection::ALL).unwrap(), Privacy);
        assert_eq!(Protection::choose(3, &Protection::ALL).unwrap(), Integrity);
        assert_eq!(
            Protection::choose(7, &[Authentication]).unwrap(),
            Authentication
        );
        let refusal = Protection::choose(3, &[Privacy]).unwrap_err().to_string();
        assert!(
            refusal.contains("offers the protection authentication or integrity"),
            "{refusal}"
        );
    }
}
